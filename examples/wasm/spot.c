/* The keyword-spotting net as a WebAssembly module that imports nothing. */
#include "model.h"

#define EXPORT(name) __attribute__((export_name(name)))

enum { FRAMES = 49, COEFFICIENTS = 10 };

static float features[FRAMES * COEFFICIENTS];
static unsigned char arena[KWS_ARENA_BYTES];
static kws_context *context;

/* Where the host writes the input. */
EXPORT("features") float *get_features(void) { return features; }

/* Where the probability of each class is, or NULL after a failure. */
EXPORT("spot") const float *spot(void) {
    if (!context && kws_create(&context, arena, sizeof arena) != KWS_OK) return NULL;
    const kws_inputs inputs = {.mfcc = {features, {1, 1, FRAMES, COEFFICIENTS}}};
    kws_outputs outputs;
    return kws_run(context, &inputs, &outputs) == KWS_OK ? outputs.probabilities.data : NULL;
}
