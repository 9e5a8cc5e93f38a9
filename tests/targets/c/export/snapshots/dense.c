#include "library.h"
#include "narrow.h"
#include "f32_gemm.h"

/* The sizes of one call. */
typedef struct {
    int64_t batch_0;
} sizes;

const double smith_arena_bytes = 0.0;
const int smith_slot_count = 2;

/* For Gemm 'dense', Sigmoid 'gate', Mul 'silu' */
static void smith_map_0(const smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    for (; row < row_end; row++) {
        const int64_t i0 = row;
        SMITH_INDEPENDENT
        for (int64_t i = first; i < last; i++) {
            const float v0 = p0[i0 * 2 + i];
            const float v1 = smith_sigmoid(v0);
            const float v2 = v0 * v1;
            p0[i0 * 2 + i] = v2;
        }
    }
}

static int measure(smith_context *context, sizes *n, int64_t *shapes) {
    void **data = NULL;
    (void)n, (void)shapes, (void)data;
    context->status = SMITH_OK;
    static const smith_size_rule rules[] = {
        {0, 2147483647, 0, "axis 0 of input 'x' has size #, not 0 to 2147483647"},
        {4, 4, 1, "axis 1 of input 'x' has size #, not 4"},
    };
    SMITH_TRY(smith_check_sizes(context, shapes, rules, 2));
    n->batch_0 = shapes[0];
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

    /* Gemm 'dense', Sigmoid 'gate', Mul 'silu' */
    if (!data[1]) {
        SMITH_TRY(smith_reserve(context, 1, 8.0 * (n->batch_0), 0));
        data[1] = context->slots[1].data;
    }
    smith_gemm(context, &(smith_gemm_call){
        .kernel = &smith_f32_gemm,
        .left = (const float *)data[0],
        .weights = (const float *)(context->weights + 0),
        .groups = 1,
        .rows = n->batch_0,
        .depth = 4,
        .columns = 2,
        .left_strides = {0, 4},
        .out = (float *)data[1],
        .out_stride = 2,
        .epilogue = {.bias = (const float *)(context->weights + 256), .rest = smith_map_0,
            .values = (smith_value[]){{(float *)data[1]}}},
    });
    SMITH_TRY(smith_poll(context));
    return SMITH_OK;
}

const char *smith_describe(void) {
    return
        "{\"inputs\": [[\"float32\", 2]], \"outputs\": [[\"float32\", 2]], \"weights\": 320"
        ", \"steps\": []}"
    ;
}
