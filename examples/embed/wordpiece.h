/* BERT's uncased tokeniser, for ASCII: it neither strips accents nor splits Chinese characters. */
#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 1 << 16, LONGEST_WORD = 100 };

typedef struct {
    char text[LONGEST_WORD + 4];
    int id;
} token;

typedef struct {
    token sorted[MOST_TOKENS];
    int count;
} vocabulary;

static int by_text(const void *a, const void *b) { return strcmp(a, b); }

/* The file has a token on each line. */
static bool read_vocabulary(vocabulary *words, const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) return false;
    for (token *next = words->sorted; words->count < MOST_TOKENS; next++) {
        if (!fgets(next->text, sizeof next->text, file)) break;
        next->text[strcspn(next->text, "\r\n")] = '\0';
        next->id = words->count++;
    }
    qsort(words->sorted, (size_t)words->count, sizeof(token), by_text);
    return fclose(file) == 0;
}

/* -1 if there is none. */
static int find_token(const vocabulary *words, const char *text) {
    const token *found = bsearch(text, words->sorted, (size_t)words->count, sizeof(token), by_text);
    return found ? found->id : -1;
}

/* Takes the longest known piece again and again. Returns how many, or 0 if it gets stuck. */
static int split_word(const vocabulary *words, const char *word, int length, int64_t *ids) {
    int count = 0;
    for (int start = 0, end; start < length; start = end, count++) {
        char piece[LONGEST_WORD + 4] = "##", *letters = piece + (start ? 2 : 0);
        for (int i = start; i < length; i++) letters[i - start] = (char)tolower((uint8_t)word[i]);
        for (end = length; end > start; end--) {
            letters[end - start] = '\0';
            if ((ids[count] = find_token(words, piece)) >= 0) break;
        }
        if (end == start) return 0;
    }
    return count;
}

static bool is_letter(char c) { return c && !isspace((uint8_t)c) && !ispunct((uint8_t)c); }

/* Takes as many whole words from `*text` as there is room for. Returns the number of tokens. */
static int tokenise(const vocabulary *words, const char **text, int64_t *ids, int room) {
    int count = 0;
    while (*(*text += strspn(*text, " \t\n\v\f\r"))) {
        int length = 1;
        while (is_letter(**text) && is_letter((*text)[length])) length++;
        int64_t pieces[LONGEST_WORD];
        int found = length <= LONGEST_WORD ? split_word(words, *text, length, pieces) : 0;
        if (!found) pieces[found++] = find_token(words, "[UNK]");
        if (count + found > room) break;
        memcpy(ids + count, pieces, (size_t)found * sizeof *ids);
        count += found;
        *text += length;
    }
    return count;
}
