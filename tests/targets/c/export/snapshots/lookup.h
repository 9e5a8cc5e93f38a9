/* A model compiled by onnxsmith for generic.
 *
 *     model_context *context;
 *     model_inputs inputs = {...};
 *     model_outputs outputs;
 *
 *     model_status status = model_create(&context, "model.weights", 1);
 *     if (status != MODEL_OK) return report(model_status_text(status));
 *     if (model_run(context, &inputs, &outputs) != MODEL_OK) report(model_message(context));
 *     model_destroy(context);
 *
 * No function prints, exits or aborts, and there is no global state. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each tensor is dense and row-major. Sizes that have the same name must be equal. */
typedef struct {
    /* ids: int64[batch, length] */
    struct { const int64_t *data; int64_t shape[2]; } ids;
} model_inputs;

/* The elements belong to the context, and last until its next run. */
typedef struct {
    /* mean: float32[batch, 2] */
    struct { const float *data; int64_t shape[2]; } mean;
} model_outputs;

typedef enum {
    MODEL_OK = 0,
    MODEL_BAD_SHAPE = 1,          /* An input's shape is not the declared one. */
    MODEL_BAD_INPUT = 2,          /* Sizes or values that the model cannot work with. */
    MODEL_BAD_INDEX = 3,          /* An index from the data is out of range. */
    MODEL_NO_MEMORY = 4,
    MODEL_BAD_ARGUMENT = 16,
    MODEL_WRONG_CPU = 17,         /* The processor lacks instructions that the code uses. */
    MODEL_NO_WEIGHTS = 18,        /* The file cannot be read; errno says why. */
    MODEL_DAMAGED_WEIGHTS = 19,   /* It is cut short, changed, or no weights file. */
    MODEL_WRONG_WEIGHTS = 20,     /* It belongs to another model, or to another export. */
} model_status;

/* The memory and threads of one caller. Callers that run at the same time need one each. */
typedef struct model_context model_context;

/* `threads` work on each run, the caller's among them. On failure, `*context` is NULL. */
model_status model_create(model_context **context, const char *weights_path, int threads);

/* The same, with the file's contents. They are not copied, and must outlive the context. They must
 * be aligned to 8 bytes; 64 is quicker. */
model_status model_create_from_memory(model_context **context, const void *weights, size_t bytes,
                                      int threads);

/* Making a context reads and checks all of the weights. This does so again. */
model_status model_check_weights(const model_context *context);

/* Accepts NULL. */
void model_destroy(model_context *context);

/* Runs the model and fills in `outputs`. It allocates only for larger sizes than it has seen. An
 * output of the last run may be an input. After a failure the context can be used again. */
model_status model_run(model_context *context, const model_inputs *inputs, model_outputs *outputs);

/* Why the last run failed, naming the input or the node; "" if it did not. */
const char *model_message(const model_context *context);

/* What a status means, in a few words. */
const char *model_status_text(model_status status);

#ifdef __cplusplus
}
#endif

#endif
