/* A model compiled by onnxsmith for cortex-m4.
 *
 *     static unsigned char arena[KWS_ARENA_BYTES];
 *     kws_context *context;
 *     kws_inputs inputs = {...};
 *     kws_outputs outputs;
 *
 *     kws_status status = kws_create(&context, arena, sizeof arena);
 *     if (status != KWS_OK) return report(kws_status_text(status));
 *     if (kws_run(context, &inputs, &outputs) != KWS_OK) report(kws_message(context));
 *
 * No function prints, exits or aborts, and there is no global state. */
#ifndef KWS_MODEL_H
#define KWS_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each tensor is dense and row-major. Sizes that have the same name must be equal. */
typedef struct {
    /* mfcc: float32[1, 1, 49, 10] */
    struct { const float *data; int64_t shape[4]; } mfcc;
} kws_inputs;

/* The elements belong to the context, and last until its next run. */
typedef struct {
    /* probabilities: float32[1, 12] */
    struct { const float *data; int64_t shape[2]; } probabilities;
} kws_outputs;

typedef enum {
    KWS_OK = 0,
    KWS_BAD_SHAPE = 1,          /* An input's shape is not the declared one. */
    KWS_BAD_INPUT = 2,          /* Sizes or values that the model cannot work with. */
    KWS_BAD_INDEX = 3,          /* An index from the data is out of range. */
    KWS_NO_MEMORY = 4,
    KWS_BAD_ARGUMENT = 16,
    KWS_WRONG_CPU = 17,         /* The processor lacks instructions that the code uses. */
} kws_status;

/* The memory of one caller. Callers that run at the same time need one each. */
typedef struct kws_context kws_context;

/* The RAM that the model needs, beside its inputs and the stack; and its constants in flash. */
#define KWS_ARENA_BYTES 2688
#define KWS_WEIGHTS_BYTES 1160

/* Makes a context inside `arena`, which may have any alignment. There is nothing to destroy: use
 * the arena for other things when you like, and then create the context again. */
kws_status kws_create(kws_context **context, void *arena, size_t bytes);

/* Runs the model and fills in `outputs`. No input may lie in the arena, so copy an output that is
 * to be fed back. After a failure the context can be used again. */
kws_status kws_run(kws_context *context, const kws_inputs *inputs, kws_outputs *outputs);

/* Why the last run failed, naming the input or the node; "" if it did not. */
const char *kws_message(const kws_context *context);

/* What a status means, in a few words. */
const char *kws_status_text(kws_status status);

#ifdef __cplusplus
}
#endif

#endif
