/* Embeds sentences with MiniLM, and prints the cosine similarity of each pair.
 *
 *     ./embed minilm/model.weights vocab.txt "A man is eating." "Somebody has lunch." */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "wordpiece.h"

enum { MOST_POSITIONS = 512, MOST_WIDTH = 1024, THREADS = 2 };

/* Adds the vector of each token to `sum`. One build of the model serves every `count`. */
static minilm_status add_window(minilm_context *model, const int64_t *ids, int64_t count,
                                double *sum) {
    int64_t mask[MOST_POSITIONS], types[MOST_POSITIONS] = {0};
    for (int64_t token = 0; token < count; token++) mask[token] = 1;
    const minilm_inputs inputs = {
        .input_ids = {ids, {1, count}},
        .attention_mask = {mask, {1, count}},
        .token_type_ids = {types, {1, count}},
    };
    minilm_outputs outputs;
    const minilm_status status = minilm_run(model, &inputs, &outputs);
    if (status != MINILM_OK) return status;

    const int64_t width = outputs.last_hidden_state.shape[2];
    for (int64_t token = 0; token < count; token++)
        for (int64_t i = 0; i < width && i < MOST_WIDTH; i++)
            sum[i] += outputs.last_hidden_state.data[token * width + i];
    return MINILM_OK;
}

/* A text with more tokens than the model has positions goes through it a window at a time. */
static minilm_status embed(minilm_context *model, const vocabulary *words, const char *text,
                           double *sum) {
    minilm_status status;
    do {
        int64_t ids[MOST_POSITIONS] = {find_token(words, "[CLS]")};
        int64_t count = 1 + tokenise(words, &text, ids + 1, MOST_POSITIONS - 2);
        ids[count++] = find_token(words, "[SEP]");
        status = add_window(model, ids, count, sum);
    } while (status == MINILM_OK && *text);
    return status;
}

static double dot(const double *a, const double *b) {
    double total = 0;
    for (int i = 0; i < MOST_WIDTH; i++) total += a[i] * b[i];
    return total;
}

static int fail(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    return 1;
}

int main(int argc, char **argv) {
    if (argc < 4) return fail("usage", "embed WEIGHTS VOCABULARY SENTENCE...");
    static vocabulary words;
    if (!read_vocabulary(&words, argv[2])) return fail(argv[2], "cannot be read");
    minilm_context *model;
    const minilm_status status = minilm_create(&model, argv[1], THREADS);
    if (status != MINILM_OK) return fail(argv[1], minilm_status_text(status));

    const int count = argc - 3;
    char **sentences = argv + 3;
    double(*vectors)[MOST_WIDTH] = calloc((size_t)count, sizeof *vectors);
    if (!vectors) return fail("embed", "not enough memory");
    for (int i = 0; i < count; i++)
        if (embed(model, &words, sentences[i], vectors[i]) != MINILM_OK)
            return fail(sentences[i], minilm_message(model));

    for (int i = 0; i < count; i++) {
        const double *a = vectors[i];
        for (int j = 0; j < count; j++)
            printf("%7.4f ", dot(a, vectors[j]) / sqrt(dot(a, a) * dot(vectors[j], vectors[j])));
        printf(" %.60s\n", sentences[i]);
    }
    free(vectors);
    minilm_destroy(model);
    return 0;
}
