#include "narrow.h"

extern const float kws_smith_weights_8[160];
extern const float kws_smith_weights_0[1];
extern const float kws_smith_weights_648[4];
extern const float kws_smith_weights_680[36];
extern const float kws_smith_weights_824[4];
extern const float kws_smith_weights_664[4];
extern const float kws_smith_weights_840[16];
extern const float kws_smith_weights_904[4];
extern const float kws_smith_weights_920[48];
extern const float kws_smith_weights_1112[12];

/* The sizes that depend on data. */
typedef struct {
    char none;
} sizes;

/* For Conv 'conv0', Relu 'relu0' */
SMITH_STEP void kws_smith_dense_0(float *out, const float *restrict image,
    const float *restrict weights, float *patches, const float *restrict padding,
    const float *restrict p5) {
    for (int32_t first = 0; first < 125; first += 4) {
        const float *w = weights;
        for (int32_t lane = 0; lane < 4 && first + lane < 125; lane++) {
            const int32_t pixel = first + lane;
            float *const line = patches + lane * 40;
            for (int32_t k0 = 0; k0 < 10; k0++) {
                for (int32_t k1 = 0; k1 < 4; k1++) {
                    const int32_t at = pixel / 5 * 20 + pixel % 5 * 2 + k0 * 10 + k1 - 51;
                    const bool inside = (uint32_t)(pixel / 5 * 2 + k0 - 5) < 49 && (uint32_t)(pixel % 5 * 2 + k1 - 1) < 10;
                    for (int32_t c = 0; c < 1; c++) {
                        line[k0 * 4 + k1 + c] = inside ? image[at] : *padding;
                    }
                }
            }
        }
        for (int32_t column = 0; column < 4; column += 4) {
            float s0_0 = 0, s0_1 = 0, s0_2 = 0, s0_3 = 0;
            float s1_0 = 0, s1_1 = 0, s1_2 = 0, s1_3 = 0;
            float s2_0 = 0, s2_1 = 0, s2_2 = 0, s2_3 = 0;
            float s3_0 = 0, s3_1 = 0, s3_2 = 0, s3_3 = 0;
            const float *x = patches;
            for (int32_t turn = 0; turn < 40; turn++) {
                const float w0_0 = w[0];
                const float w0_1 = w[1];
                const float w0_2 = w[2];
                const float w0_3 = w[3];
                const float x0_0 = x[0];
                s0_0 += x0_0 * w0_0;
                s0_1 += x0_0 * w0_1;
                s0_2 += x0_0 * w0_2;
                s0_3 += x0_0 * w0_3;
                const float x0_1 = x[40];
                s1_0 += x0_1 * w0_0;
                s1_1 += x0_1 * w0_1;
                s1_2 += x0_1 * w0_2;
                s1_3 += x0_1 * w0_3;
                const float x0_2 = x[80];
                s2_0 += x0_2 * w0_0;
                s2_1 += x0_2 * w0_1;
                s2_2 += x0_2 * w0_2;
                s2_3 += x0_2 * w0_3;
                const float x0_3 = x[120];
                s3_0 += x0_3 * w0_0;
                s3_1 += x0_3 * w0_1;
                s3_2 += x0_3 * w0_2;
                s3_3 += x0_3 * w0_3;
                x += 1, w += 4;
            }
            const float v0 = p5[column];
            const float v1 = s0_0 + v0;
            const float v2 = 0.0f > v1 ? 0.0f : v1;
            out[first * 4 + column] = v2;
            if (first + 1 < 125) {
                const float v3 = s1_0 + v0;
                const float v4 = 0.0f > v3 ? 0.0f : v3;
                out[(first + 1) * 4 + column] = v4;
            }
            if (first + 2 < 125) {
                const float v5 = s2_0 + v0;
                const float v6 = 0.0f > v5 ? 0.0f : v5;
                out[(first + 2) * 4 + column] = v6;
            }
            if (first + 3 < 125) {
                const float v7 = s3_0 + v0;
                const float v8 = 0.0f > v7 ? 0.0f : v7;
                out[(first + 3) * 4 + column] = v8;
            }
            const float v9 = p5[(column + 1)];
            const float v10 = s0_1 + v9;
            const float v11 = 0.0f > v10 ? 0.0f : v10;
            out[first * 4 + (column + 1)] = v11;
            if (first + 1 < 125) {
                const float v12 = s1_1 + v9;
                const float v13 = 0.0f > v12 ? 0.0f : v12;
                out[(first + 1) * 4 + (column + 1)] = v13;
            }
            if (first + 2 < 125) {
                const float v14 = s2_1 + v9;
                const float v15 = 0.0f > v14 ? 0.0f : v14;
                out[(first + 2) * 4 + (column + 1)] = v15;
            }
            if (first + 3 < 125) {
                const float v16 = s3_1 + v9;
                const float v17 = 0.0f > v16 ? 0.0f : v16;
                out[(first + 3) * 4 + (column + 1)] = v17;
            }
            const float v18 = p5[(column + 2)];
            const float v19 = s0_2 + v18;
            const float v20 = 0.0f > v19 ? 0.0f : v19;
            out[first * 4 + (column + 2)] = v20;
            if (first + 1 < 125) {
                const float v21 = s1_2 + v18;
                const float v22 = 0.0f > v21 ? 0.0f : v21;
                out[(first + 1) * 4 + (column + 2)] = v22;
            }
            if (first + 2 < 125) {
                const float v23 = s2_2 + v18;
                const float v24 = 0.0f > v23 ? 0.0f : v23;
                out[(first + 2) * 4 + (column + 2)] = v24;
            }
            if (first + 3 < 125) {
                const float v25 = s3_2 + v18;
                const float v26 = 0.0f > v25 ? 0.0f : v25;
                out[(first + 3) * 4 + (column + 2)] = v26;
            }
            const float v27 = p5[(column + 3)];
            const float v28 = s0_3 + v27;
            const float v29 = 0.0f > v28 ? 0.0f : v28;
            out[first * 4 + (column + 3)] = v29;
            if (first + 1 < 125) {
                const float v30 = s1_3 + v27;
                const float v31 = 0.0f > v30 ? 0.0f : v30;
                out[(first + 1) * 4 + (column + 3)] = v31;
            }
            if (first + 2 < 125) {
                const float v32 = s2_3 + v27;
                const float v33 = 0.0f > v32 ? 0.0f : v32;
                out[(first + 2) * 4 + (column + 3)] = v33;
            }
            if (first + 3 < 125) {
                const float v34 = s3_3 + v27;
                const float v35 = 0.0f > v34 ? 0.0f : v34;
                out[(first + 3) * 4 + (column + 3)] = v35;
            }
        }
    }
}

/* For Conv 'conv1', Relu 'relu1' */
SMITH_STEP void kws_smith_depthwise_1(float *out, const float *image,
    const float *restrict weights, const float *restrict p3, const float *restrict padding) {
    for (int32_t pixel = 0; pixel < 125; pixel++) {
        const float *taps[9];
        for (int32_t k0 = 0; k0 < 3; k0++) {
            for (int32_t k1 = 0; k1 < 3; k1++) {
                const int32_t at = pixel / 5 * 20 + pixel % 5 * 4 + k0 * 20 + k1 * 4 - 24;
                const bool inside = (uint32_t)(pixel / 5 + k0 - 1) < 25 && (uint32_t)(pixel % 5 + k1 - 1) < 5;
                taps[k0 * 3 + k1] = inside ? image + at : padding;
            }
        }
        const float *w = weights;
        for (int32_t channel = 0; channel < 4; channel += 4) {
            float s0_0 = 0, s0_1 = 0, s0_2 = 0, s0_3 = 0;
            s0_0 += taps[0][channel] * w[0];
            s0_1 += taps[0][channel + 1] * w[1];
            s0_2 += taps[0][channel + 2] * w[2];
            s0_3 += taps[0][channel + 3] * w[3];
            s0_0 += taps[1][channel] * w[4];
            s0_1 += taps[1][channel + 1] * w[5];
            s0_2 += taps[1][channel + 2] * w[6];
            s0_3 += taps[1][channel + 3] * w[7];
            s0_0 += taps[2][channel] * w[8];
            s0_1 += taps[2][channel + 1] * w[9];
            s0_2 += taps[2][channel + 2] * w[10];
            s0_3 += taps[2][channel + 3] * w[11];
            s0_0 += taps[3][channel] * w[12];
            s0_1 += taps[3][channel + 1] * w[13];
            s0_2 += taps[3][channel + 2] * w[14];
            s0_3 += taps[3][channel + 3] * w[15];
            s0_0 += taps[4][channel] * w[16];
            s0_1 += taps[4][channel + 1] * w[17];
            s0_2 += taps[4][channel + 2] * w[18];
            s0_3 += taps[4][channel + 3] * w[19];
            s0_0 += taps[5][channel] * w[20];
            s0_1 += taps[5][channel + 1] * w[21];
            s0_2 += taps[5][channel + 2] * w[22];
            s0_3 += taps[5][channel + 3] * w[23];
            s0_0 += taps[6][channel] * w[24];
            s0_1 += taps[6][channel + 1] * w[25];
            s0_2 += taps[6][channel + 2] * w[26];
            s0_3 += taps[6][channel + 3] * w[27];
            s0_0 += taps[7][channel] * w[28];
            s0_1 += taps[7][channel + 1] * w[29];
            s0_2 += taps[7][channel + 2] * w[30];
            s0_3 += taps[7][channel + 3] * w[31];
            s0_0 += taps[8][channel] * w[32];
            s0_1 += taps[8][channel + 1] * w[33];
            s0_2 += taps[8][channel + 2] * w[34];
            s0_3 += taps[8][channel + 3] * w[35];
            w += 36;
            const float v0 = p3[channel];
            const float v1 = s0_0 + v0;
            const float v2 = 0.0f > v1 ? 0.0f : v1;
            out[pixel * 4 + channel] = v2;
            const float v3 = p3[(channel + 1)];
            const float v4 = s0_1 + v3;
            const float v5 = 0.0f > v4 ? 0.0f : v4;
            out[pixel * 4 + (channel + 1)] = v5;
            const float v6 = p3[(channel + 2)];
            const float v7 = s0_2 + v6;
            const float v8 = 0.0f > v7 ? 0.0f : v7;
            out[pixel * 4 + (channel + 2)] = v8;
            const float v9 = p3[(channel + 3)];
            const float v10 = s0_3 + v9;
            const float v11 = 0.0f > v10 ? 0.0f : v10;
            out[pixel * 4 + (channel + 3)] = v11;
        }
    }
}

/* For Conv 'conv2' */
SMITH_STEP void kws_smith_dense_2(float *out, const float *image, const float *restrict weights,
    float *patches) {
    for (int32_t first = 0; first < 125; first += 4) {
        const float *w = weights;
        for (int32_t lane = 0; lane < 4 && first + lane < 125; lane++) {
            const int32_t pixel = first + lane;
            float *const line = patches + lane * 4;
            const int32_t at = pixel / 5 * 20 + pixel % 5 * 4;
            for (int32_t c = 0; c < 4; c++) {
                line[c] = image[at + c];
            }
        }
        for (int32_t column = 0; column < 4; column += 4) {
            float s0_0 = 0, s0_1 = 0, s0_2 = 0, s0_3 = 0;
            float s1_0 = 0, s1_1 = 0, s1_2 = 0, s1_3 = 0;
            float s2_0 = 0, s2_1 = 0, s2_2 = 0, s2_3 = 0;
            float s3_0 = 0, s3_1 = 0, s3_2 = 0, s3_3 = 0;
            const float *x = patches;
            for (int32_t turn = 0; turn < 4; turn++) {
                const float w0_0 = w[0];
                const float w0_1 = w[1];
                const float w0_2 = w[2];
                const float w0_3 = w[3];
                const float x0_0 = x[0];
                s0_0 += x0_0 * w0_0;
                s0_1 += x0_0 * w0_1;
                s0_2 += x0_0 * w0_2;
                s0_3 += x0_0 * w0_3;
                const float x0_1 = x[4];
                s1_0 += x0_1 * w0_0;
                s1_1 += x0_1 * w0_1;
                s1_2 += x0_1 * w0_2;
                s1_3 += x0_1 * w0_3;
                const float x0_2 = x[8];
                s2_0 += x0_2 * w0_0;
                s2_1 += x0_2 * w0_1;
                s2_2 += x0_2 * w0_2;
                s2_3 += x0_2 * w0_3;
                const float x0_3 = x[12];
                s3_0 += x0_3 * w0_0;
                s3_1 += x0_3 * w0_1;
                s3_2 += x0_3 * w0_2;
                s3_3 += x0_3 * w0_3;
                x += 1, w += 4;
            }
            out[first * 4 + column] = s0_0;
            if (first + 1 < 125) {
                out[(first + 1) * 4 + column] = s1_0;
            }
            if (first + 2 < 125) {
                out[(first + 2) * 4 + column] = s2_0;
            }
            if (first + 3 < 125) {
                out[(first + 3) * 4 + column] = s3_0;
            }
            out[first * 4 + (column + 1)] = s0_1;
            if (first + 1 < 125) {
                out[(first + 1) * 4 + (column + 1)] = s1_1;
            }
            if (first + 2 < 125) {
                out[(first + 2) * 4 + (column + 1)] = s2_1;
            }
            if (first + 3 < 125) {
                out[(first + 3) * 4 + (column + 1)] = s3_1;
            }
            out[first * 4 + (column + 2)] = s0_2;
            if (first + 1 < 125) {
                out[(first + 1) * 4 + (column + 2)] = s1_2;
            }
            if (first + 2 < 125) {
                out[(first + 2) * 4 + (column + 2)] = s2_2;
            }
            if (first + 3 < 125) {
                out[(first + 3) * 4 + (column + 2)] = s3_2;
            }
            out[first * 4 + (column + 3)] = s0_3;
            if (first + 1 < 125) {
                out[(first + 1) * 4 + (column + 3)] = s1_3;
            }
            if (first + 2 < 125) {
                out[(first + 2) * 4 + (column + 3)] = s2_3;
            }
            if (first + 3 < 125) {
                out[(first + 3) * 4 + (column + 3)] = s3_3;
            }
        }
    }
}

/* For Conv 'conv2', Relu 'relu2', GlobalAveragePool 'pool' */
SMITH_STEP void kws_smith_reduce_3(float *out, const float *p1, const float *restrict p2) {
    for (int32_t i0 = 0; i0 < 4; i0++) {
        float v0 = 0.0f;
        const float v2 = p2[i0];
        for (int32_t j0 = 0; j0 < 125; j0++) {
            const float v1 = p1[i0 + j0 * 4];
            const float v3 = v1 + v2;
            const float v4 = 0.0f > v3 ? 0.0f : v3;
            v0 = v0 + v4;
        }
        const float v5 = v0 / 125.0f;
        out[i0] = v5;
    }
}

/* For Gemm 'dense' */
SMITH_STEP void kws_smith_dense_4(float *out, const float *image, const float *restrict weights,
    float *patches, const float *restrict p4) {
    for (int32_t first = 0; first < 1; first++) {
        const float *w = weights;
        for (int32_t lane = 0; lane < 1; lane++) {
            float *const line = patches + lane * 4;
            const int32_t at = 0;
            for (int32_t c = 0; c < 4; c++) {
                line[c] = image[at + c];
            }
        }
        for (int32_t column = 0; column < 12; column += 4) {
            float s0_0 = 0, s0_1 = 0, s0_2 = 0, s0_3 = 0;
            const float *x = patches;
            const float w0_0 = w[0];
            const float w0_1 = w[1];
            const float w0_2 = w[2];
            const float w0_3 = w[3];
            const float x0_0 = x[0];
            s0_0 += x0_0 * w0_0;
            s0_1 += x0_0 * w0_1;
            s0_2 += x0_0 * w0_2;
            s0_3 += x0_0 * w0_3;
            const float w1_0 = w[4];
            const float w1_1 = w[5];
            const float w1_2 = w[6];
            const float w1_3 = w[7];
            const float x1_0 = x[1];
            s0_0 += x1_0 * w1_0;
            s0_1 += x1_0 * w1_1;
            s0_2 += x1_0 * w1_2;
            s0_3 += x1_0 * w1_3;
            const float w2_0 = w[8];
            const float w2_1 = w[9];
            const float w2_2 = w[10];
            const float w2_3 = w[11];
            const float x2_0 = x[2];
            s0_0 += x2_0 * w2_0;
            s0_1 += x2_0 * w2_1;
            s0_2 += x2_0 * w2_2;
            s0_3 += x2_0 * w2_3;
            const float w3_0 = w[12];
            const float w3_1 = w[13];
            const float w3_2 = w[14];
            const float w3_3 = w[15];
            const float x3_0 = x[3];
            s0_0 += x3_0 * w3_0;
            s0_1 += x3_0 * w3_1;
            s0_2 += x3_0 * w3_2;
            s0_3 += x3_0 * w3_3;
            x += 4, w += 16;
            const float v0 = p4[column];
            const float v1 = s0_0 + v0;
            out[column] = v1;
            const float v2 = p4[(column + 1)];
            const float v3 = s0_1 + v2;
            out[(column + 1)] = v3;
            const float v4 = p4[(column + 2)];
            const float v5 = s0_2 + v4;
            out[(column + 2)] = v5;
            const float v6 = p4[(column + 3)];
            const float v7 = s0_3 + v6;
            out[(column + 3)] = v7;
        }
    }
}

/* For Softmax 'softmax' */
SMITH_STEP void kws_smith_map_5(float *out, const float *p1) {
    float v0 = (-INFINITY);
    for (int32_t j0 = 0; j0 < 12; j0++) {
        const float v1 = p1[j0];
        v0 = kws_smith_max(v0, v1);
    }
    for (int32_t j0 = 0; j0 < 12; j0++) {
        const float v2 = p1[j0];
        const float v3 = v2 - v0;
        const float v4 = kws_smith_exp(v3);
        out[j0] = v4;
    }
}

/* For Softmax 'softmax' */
SMITH_STEP void kws_smith_map_6(float *out, const float *p1) {
    float v0 = 0.0f;
    for (int32_t j0 = 0; j0 < 12; j0++) {
        const float v1 = p1[j0];
        v0 = v0 + v1;
    }
    for (int32_t j0 = 0; j0 < 12; j0++) {
        const float v2 = p1[j0];
        const float v3 = v2 / v0;
        out[j0] = v3;
    }
}

int kws_smith_run(kws_smith_context *context, void **data, int64_t *shapes) {
    sizes *const n = &(sizes){0};
    (void)context, (void)n, (void)data, (void)shapes;

    /* Conv 'conv0', Relu 'relu0' */
    kws_smith_dense_0((float *)(context->arena + 640), (const float *)data[0], kws_smith_weights_8,
        (float *)(context->arena + 0), kws_smith_weights_0, kws_smith_weights_648);

    /* Conv 'conv1', Relu 'relu1' */
    kws_smith_depthwise_1((float *)(context->arena + 528), (float *)(context->arena + 640),
        kws_smith_weights_680, kws_smith_weights_824, kws_smith_weights_664);

    /* Conv 'conv2' */
    kws_smith_dense_2((float *)(context->arena + 528), (float *)(context->arena + 528),
        kws_smith_weights_840, (float *)(context->arena + 0));

    /* Conv 'conv2', Relu 'relu2', GlobalAveragePool 'pool' */
    kws_smith_reduce_3((float *)(context->arena + 0), (float *)(context->arena + 528),
        kws_smith_weights_904);

    /* Gemm 'dense' */
    kws_smith_dense_4((float *)(context->arena + 0), (float *)(context->arena + 0),
        kws_smith_weights_920, (float *)(context->arena + 48), kws_smith_weights_1112);

    /* Softmax 'softmax' */
    kws_smith_map_5((float *)(context->arena + 48), (float *)(context->arena + 0));

    /* Softmax 'softmax' */
    kws_smith_map_6((float *)(context->arena + 0), (float *)(context->arena + 48));
    return SMITH_OK;
}
