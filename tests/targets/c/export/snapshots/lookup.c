#include "library.h"
#include "narrow.h"

/* The sizes of one call. */
typedef struct {
    int64_t batch_0;
    int64_t length_1;
} sizes;

const double smith_arena_bytes = 64.0;
const int smith_slot_count = 2;

/* For ReduceMean 'pool' */
static void smith_map_0(const smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    const int64_t n1 = values[1].size;
    (void)first, (void)last;
    for (; row < row_end; row++) {
        const int64_t v0 = n1;
        const int64_t v1 = (int64_t)v0;
        const float v2 = (float)v1;
        SMITH_INDEPENDENT
        for (int64_t i = 0; i < 1; i++) {
            p0[0] = v2;
        }
    }
}

/* For Gather 'embed', ReduceMean 'pool' */
static void smith_reduce_1(const smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    const int64_t n1 = values[1].size;
    const int64_t *p2 = values[2].data;
    const void *e3 = values[3].data;
    const void *e4 = values[4].data;
    const float *p5 = values[5].data;
    const float *p6 = values[6].data;
    (void)first, (void)last;
    for (; row < row_end; row++) {
        const int64_t i0 = row / 2;
        const int64_t i1 = row % 2;
        double r0 = 0.0f;
        {
            const int64_t stop = n1;
            if (0 < stop) {
                int64_t done = 0;
                while (done + 32 <= stop) {
                    const int64_t limit = size_min(done + 32768, stop);
                    float partial[32];
                    for (int lane = 0; lane < 32; lane++) partial[lane] = 0.0f;
                    for (; done + 32 <= limit; done += 32)
                        SMITH_UNROLL_VECTORS for (int lane = 0; lane < 32; lane++) {
                            const int64_t j0 = done + lane;
                            (void)j0;
                            const int64_t v0 = p2[i0 * n1 + j0];
                            const int64_t v1 = smith_index(e4, v0, 5, e3);
                            const float v2 = p5[i1 + v1 * 2];
                            partial[lane] = partial[lane] + v2;
                        }
                    for (int lane = 0; lane < 16; lane++) partial[lane] = partial[lane] + partial[lane + 16];
                    for (int lane = 0; lane < 8; lane++) partial[lane] = partial[lane] + partial[lane + 8];
                    for (int lane = 0; lane < 4; lane++) partial[lane] = partial[lane] + partial[lane + 4];
                    for (int lane = 0; lane < 4; lane++) r0 = r0 + partial[lane];
                }
                for (int64_t j0 = done; j0 < stop; j0++) {
                    const int64_t v0 = p2[i0 * n1 + j0];
                    const int64_t v1 = smith_index(e4, v0, 5, e3);
                    const float v2 = p5[i1 + v1 * 2];
                    r0 = r0 + v2;
                }
            }
        }
        {
            const float v0 = p6[0];
            const float v1 = (float)r0 / v0;
            p0[i0 * 2 + i1] = v1;
        }
    }
}

static int measure(smith_context *context, sizes *n, int64_t *shapes) {
    void **data = NULL;
    (void)n, (void)shapes, (void)data;
    context->status = SMITH_OK;
    static const smith_size_rule rules[] = {
        {0, 2147483647, 0, "axis 0 of input 'ids' has size #, not 0 to 2147483647"},
        {0, 2147483647, 1, "axis 1 of input 'ids' has size #, not 0 to 2147483647"},
    };
    SMITH_TRY(smith_check_sizes(context, shapes, rules, 2));
    n->batch_0 = shapes[0];
    n->length_1 = shapes[1];
    shapes[2] = n->batch_0;
    shapes[3] = 2;
    return SMITH_OK;
}

int smith_shapes(smith_context *context, int64_t *shapes) {
    return measure(context, &(sizes){0}, shapes);
}

int smith_run(smith_context *context, void **data, int64_t *shapes) {
    sizes *const n = &(sizes){0};
    SMITH_TRY(measure(context, n, shapes));

    /* ReduceMean 'pool' */
    smith_run_loop(context, smith_map_0, (smith_value[]){
        {(float *)(context->arena + 0)},
        {.size = n->length_1},
    }, 1, 1, 0.6);

    /* Gather 'embed', ReduceMean 'pool' */
    if (!data[1]) {
        SMITH_TRY(smith_reserve(context, 1, 8.0 * (n->batch_0), 0));
        data[1] = context->slots[1].data;
    }
    smith_run_loop(context, smith_reduce_1, (smith_value[]){
        {(float *)data[1]},
        {.size = n->length_1},
        {(const int64_t *)data[0]},
        {"node 'embed' (Gather): index # is out of range for a size of #"},
        {context},
        {(const float *)(context->weights + 0)},
        {(float *)(context->arena + 0)},
    }, 2*n->batch_0, 1, 3.4 * (n->length_1));
    SMITH_TRY(context->status);
    SMITH_TRY(smith_poll(context));
    return SMITH_OK;
}

const char *smith_describe(void) {
    return
        "{\"inputs\": [[\"int64\", 2]], \"outputs\": [[\"float32\", 2]], \"weights\": 64, \""
        "steps\": []}"
    ;
}
