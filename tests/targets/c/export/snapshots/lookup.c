#include "library.h"
#include "narrow.h"

/* The sizes of one call. */
typedef struct {
    int64_t batch_0;
    int64_t length_1;
} sizes;

const double smith_arena_bytes = 64.0;
const int smith_slot_count = 3;

/* For Gather 'embed', ReduceMean 'pool' */
static void smith_reduce_0(const smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    const int64_t *p1 = values[1].data;
    const int64_t n2 = values[2].size;
    const void *e3 = values[3].data;
    const void *e4 = values[4].data;
    const float *p5 = values[5].data;
    (void)first, (void)last;
    for (; row < row_end; row++) {
        const int64_t i0 = row / 2;
        const int64_t i1 = row % 2;
        float total = 0.0f;
        float partial[32];
        for (int lane = 0; lane < 32; lane++) partial[lane] = 0.0f;
        int64_t done = 0;
        for (; done + 32 <= n2; done += 32)
            for (int lane = 0; lane < 32; lane++) {
                const int64_t j0 = done + lane;
                (void)j0;
                const int64_t v0 = p1[i0 * n2 + j0];
                const int64_t v1 = smith_index(e4, v0, 5, e3);
                const float v2 = p5[i1 + v1 * 2];
                partial[lane] = partial[lane] + v2;
            }
        for (int lane = 0; lane < 16; lane++) partial[lane] = partial[lane] + partial[lane + 16];
        for (int lane = 0; lane < 8; lane++) partial[lane] = partial[lane] + partial[lane + 8];
        for (int lane = 0; lane < 4; lane++) partial[lane] = partial[lane] + partial[lane + 4];
        for (int lane = 0; lane < 4; lane++)
            total = total + partial[lane];
        for (int64_t j0 = done; j0 < n2; j0++) {
            const int64_t v0 = p1[i0 * n2 + j0];
            const int64_t v1 = smith_index(e4, v0, 5, e3);
            const float v2 = p5[i1 + v1 * 2];
            total = total + v2;
        }
        p0[i0 * 2 + i1] = total;
    }
}

/* For ReduceMean 'pool' */
static void smith_map_1(const smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    const int64_t n1 = values[1].size;
    for (; row < row_end; row++) {
        const int64_t v0 = n1;
        const int64_t v1 = (int64_t)v0;
        const float v2 = (float)v1;
        SMITH_INDEPENDENT
        for (int64_t i = first; i < last; i++) {
            p0[0] = v2;
        }
    }
}

/* For ReduceMean 'pool' */
static void smith_map_2(const smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    const float *p1 = values[1].data;
    const float *p2 = values[2].data;
    for (; row < row_end; row++) {
        const float v1 = p2[0];
        SMITH_INDEPENDENT
        for (int64_t i = first; i < last; i++) {
            const float v0 = p1[i];
            const float v2 = v0 / v1;
            p0[i] = v2;
        }
    }
}

static int measure(smith_context *context, sizes *n, int64_t *shapes) {
    (void)n, (void)shapes;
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

    /* Gather 'embed', ReduceMean 'pool' */
    SMITH_TRY(smith_reserve(context, 1, 8.0 * (n->batch_0), 0));
    smith_run_loop(context, smith_reduce_0, (smith_value[]){
        {(float *)context->slots[1].data},
        {(const int64_t *)data[0]},
        {.size = n->length_1},
        {"node 'embed' (Gather): index # is out of range for a size of #"},
        {context},
        {(const float *)(context->weights + 0)},
    }, 2*n->batch_0, 1, 1.4 * (n->length_1));
    SMITH_TRY(context->status);

    /* ReduceMean 'pool' */
    smith_run_loop(context, smith_map_1, (smith_value[]){
        {(float *)(context->arena + 0)},
        {.size = n->length_1},
    }, 1, 1, 0.6);

    /* ReduceMean 'pool' */
    if (!data[1]) {
        SMITH_TRY(smith_reserve(context, 2, 8.0 * (n->batch_0), 0));
        data[1] = context->slots[2].data;
    }
    smith_run_loop(context, smith_map_2, (smith_value[]){
        {(float *)data[1]},
        {(float *)context->slots[1].data},
        {(float *)(context->arena + 0)},
    }, 1, 2*n->batch_0, 1.1);
    return SMITH_OK;
}

const char *smith_describe(void) {
    return
        "{\"inputs\": [[\"int64\", 2]], \"outputs\": [[\"float32\", 2]], \"weights\": 64, \""
        "steps\": []}"
    ;
}
