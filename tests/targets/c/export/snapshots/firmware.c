#include "library.h"
#include "narrow.h"
#include "depthwise.h"
#include "f32_gemm.h"
#include "rows.h"

/* The sizes of one call. */
typedef struct {
    char none;
} sizes;

const double kws_smith_arena_bytes = 4416.0;
const int kws_smith_slot_count = 2;

/* For Conv 'conv0' */
static void kws_smith_map_0(const kws_smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    const float *p1 = values[1].data;
    for (; row < row_end; row++) {
        const int64_t i0 = row;
        SMITH_INDEPENDENT
        for (int64_t i = first; i < last; i++) {
            const float v0 = p1[i0 * 10 + i];
            p0[i0 * 12 + i] = v0;
        }
    }
}

/* For Conv 'conv0' */
static void kws_smith_map_1(const kws_smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    for (; row < row_end; row++) {
        SMITH_INDEPENDENT
        for (int64_t i = first; i < last; i++) {
            p0[i * 12] = 0.0f;
        }
    }
}

/* For Conv 'conv2', Relu 'relu2', GlobalAveragePool 'pool' */
static void kws_smith_reduce_2(const kws_smith_value *values, int64_t row, int64_t row_end,
    int64_t first, int64_t last) {
    float *p0 = (float *)values[0].data;
    const float *p1 = values[1].data;
    const float *p2 = values[2].data;
    (void)first, (void)last;
    for (; row < row_end; row++) {
        const int64_t i0 = row;
        float r0 = 0.0f;
        {
            const int64_t stop = 125;
            if (0 < stop) {
                const float v1 = p2[i0];
                int64_t done = 0;
                while (done + 8 <= stop) {
                    const int64_t limit = stop;
                    float partial[8];
                    for (int lane = 0; lane < 8; lane++) partial[lane] = 0.0f;
                    for (; done + 8 <= limit; done += 8)
                        for (int lane = 0; lane < 8; lane++) {
                            const int64_t j0 = done + lane;
                            (void)j0;
                            const float v0 = p1[i0 + j0 * 4];
                            const float v2 = v0 + v1;
                            const float v3 = 0.0f > v2 ? 0.0f : v2;
                            partial[lane] = partial[lane] + v3;
                        }
                    for (int lane = 0; lane < 4; lane++) partial[lane] = partial[lane] + partial[lane + 4];
                    for (int lane = 0; lane < 4; lane++) r0 = r0 + partial[lane];
                }
                for (int64_t j0 = done; j0 < stop; j0++) {
                    const float v0 = p1[i0 + j0 * 4];
                    const float v2 = v0 + v1;
                    const float v3 = 0.0f > v2 ? 0.0f : v2;
                    r0 = r0 + v3;
                }
            }
        }
        {
            const float v0 = r0 / 125.0f;
            p0[i0] = v0;
        }
    }
}

static int measure(kws_smith_context *context, sizes *n, int64_t *shapes) {
    void **data = NULL;
    (void)n, (void)shapes, (void)data;
    context->status = SMITH_OK;
    static const kws_smith_size_rule rules[] = {
        {1, 1, 0, "axis 0 of input 'mfcc' has size #, not 1"},
        {1, 1, 1, "axis 1 of input 'mfcc' has size #, not 1"},
        {49, 49, 2, "axis 2 of input 'mfcc' has size #, not 49"},
        {10, 10, 3, "axis 3 of input 'mfcc' has size #, not 10"},
    };
    SMITH_TRY(kws_smith_check_sizes(context, shapes, rules, 4));
    shapes[4] = 1;
    shapes[5] = 12;
    return SMITH_OK;
}

int kws_smith_shapes(kws_smith_context *context, int64_t *shapes) {
    return measure(context, &(sizes){0}, shapes);
}

int kws_smith_run(kws_smith_context *context, void **data, int64_t *shapes) {
    sizes *const n = &(sizes){0};
    SMITH_TRY(measure(context, n, shapes));

    /* Conv 'conv0' */
    kws_smith_run_loop(context, kws_smith_map_0, (kws_smith_value[]){
        {(float *)(context->arena + 0) + 1},
        {(const float *)data[0]},
    }, 49, 10, 0.3);

    /* Conv 'conv0' */
    kws_smith_run_loop(context, kws_smith_map_1, (kws_smith_value[]){
        {(float *)(context->arena + 0)},
    }, 1, 49, 0.3);

    /* Conv 'conv0' */
    kws_smith_run_loop(context, kws_smith_map_1, (kws_smith_value[]){
        {(float *)(context->arena + 0) + 11},
    }, 1, 49, 0.3);

    /* Conv 'conv0', Relu 'relu0' */
    kws_smith_gemm(context, &(kws_smith_gemm_call){
        .kernel = &kws_smith_f32_gemm,
        .left = (float *)(context->arena + 0),
        .weights = (const float *)(context->weights + 0),
        .groups = 1,
        .rows = 125,
        .depth = 4,
        .columns = 4,
        .left_strides = {4, 0},
        .window = {.images = 1, .channels = 1, .input = {1, 49, 12}, .output = {1, 25, 5},
            .kernel = {1, 10, 1}, .strides = {1, 2, 2}, .dilations = {1, 1, 1}, .before = {0, 5,
            0}},
        .padding = (const float *)(context->weights + 640),
        .out = (float *)(context->arena + 2368),
        .epilogue = {.bias = (const float *)(context->weights + 704), .clamps = true, .low = 0.0f,
            .high = __builtin_inff()},
    });

    /* Conv 'conv1', Relu 'relu1' */
    kws_smith_depthwise(context, &(kws_smith_depthwise_call){
        .input = (float *)(context->arena + 2368),
        .padding = (const float *)(context->weights + 640),
        .weights = (const float *)(context->weights + 768),
        .window = {.images = 1, .channels = 4, .input = {1, 25, 5}, .output = {1, 25, 5},
            .kernel = {1, 3, 3}, .strides = {1, 1, 1}, .dilations = {1, 1, 1}, .before = {0, 1, 1}},
        .combine = SMITH_WEIGHTED_SUM,
        .out = (float *)(context->arena + 0),
        .epilogue = {.bias = (const float *)(context->weights + 960), .clamps = true, .low = 0.0f,
            .high = __builtin_inff()},
    });

    /* Conv 'conv2' */
    kws_smith_gemm(context, &(kws_smith_gemm_call){
        .kernel = &kws_smith_f32_gemm,
        .left = (float *)(context->arena + 0),
        .weights = (const float *)(context->weights + 1024),
        .groups = 1,
        .rows = 125,
        .depth = 4,
        .columns = 4,
        .left_strides = {0, 4},
        .out = (float *)(context->arena + 2048),
    });

    /* Conv 'conv2', Relu 'relu2', GlobalAveragePool 'pool' */
    kws_smith_run_loop(context, kws_smith_reduce_2, (kws_smith_value[]){
        {(float *)(context->arena + 0)},
        {(float *)(context->arena + 2048)},
        {(const float *)(context->weights + 1088)},
    }, 4, 1, 1.9 * (125));

    /* Gemm 'dense' */
    kws_smith_gemm(context, &(kws_smith_gemm_call){
        .kernel = &kws_smith_f32_gemm,
        .left = (float *)(context->arena + 0),
        .weights = (const float *)(context->weights + 1152),
        .groups = 1,
        .rows = 1,
        .depth = 4,
        .columns = 12,
        .left_strides = {0, 0},
        .out = (float *)(context->arena + 64),
        .epilogue = {.bias = (const float *)(context->weights + 1344)},
    });

    /* Softmax 'softmax' */
    kws_smith_softmax(context, &(kws_smith_rows_call){
        .input = (float *)(context->arena + 64),
        .out = (float *)data[1],
        .rows = 1,
        .columns = 12,
        .input_stride = 0,
    });
    return SMITH_OK;
}

const char *kws_smith_describe(void) {
    return
        "{\"inputs\": [[\"float32\", 4]], \"outputs\": [[\"float32\", 2]], \"weights\": 140"
        "8, \"steps\": []}"
    ;
}
