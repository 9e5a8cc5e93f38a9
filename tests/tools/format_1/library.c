/* The least that a library of format 1 has: whether each element is above its one weight.
 * Never change this file or model.json to make a test pass. */
#include <stdint.h>

const char *old_smith_describe(void) {
    return "{\"inputs\": [[\"float32\", 1]], \"outputs\": [[\"int64\", 1]],"
           " \"weights\": 4, \"steps\": []}";
}

const void *old_smith_open(const void *weights, int threads, int (*poll)(void)) { return weights; }
void old_smith_close(const void *context) {}
const char *old_smith_message(const void *context) { return ""; }
int64_t old_smith_watch(const void *context, void *marks, int64_t capacity) { return 0; }

int old_smith_shapes(const void *context, int64_t *shapes) {
    shapes[1] = shapes[0];
    return 0;
}

int old_smith_run(const float *context, void **data, int64_t *shapes) {
    const float *x = data[0];
    for (int64_t i = 0; i < shapes[0]; i++) ((int64_t *)data[1])[i] = x[i] > *context;
    return old_smith_shapes(context, shapes);
}
