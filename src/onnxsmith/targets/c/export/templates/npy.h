/* Reads and writes NumPy's .npy files. Each function returns NULL, or what went wrong. */
#ifndef NPY_H
#define NPY_H

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NPY_MOST_AXES = 64, NPY_HEADER_BYTES = 4096 };
#define NPY_MAGIC "\x93NUMPY"

/* Dense, row-major and little-endian, whatever the file was. */
typedef struct {
    char kind;
    int element_bytes, rank;
    int64_t shape[NPY_MOST_AXES];
    char *data;
} npy_array;

/* SIZE_MAX if it is too large for memory. */
static size_t npy_bytes(const npy_array *array) {
    size_t bytes = (size_t)array->element_bytes;
    for (int axis = 0; axis < array->rank; axis++)
        if (__builtin_mul_overflow(bytes, array->shape[axis], &bytes)) bytes = SIZE_MAX;
    return bytes;
}

/* Where the value of a key of the header's dictionary starts. */
static const char *npy_value(const char *header, const char *key) {
    const char *place = strstr(header, key);
    return place ? place + strlen(key) + strspn(place + strlen(key), "'\": ") : "";
}

static bool npy_parse_shape(const char *text, npy_array *array) {
    if (*text++ != '(') return false;
    for (array->rank = 0; text += strspn(text, "L, "), *text != ')'; array->rank++) {
        char *end;
        const int64_t size = strtoll(text, &end, 10);
        if (end == text || size < 0 || array->rank == NPY_MOST_AXES) return false;
        array->shape[array->rank] = size;
        text = end;
    }
    return true;
}

static void npy_swap_bytes(npy_array *array) {
    char *const end = array->data + npy_bytes(array);
    const int width = array->kind == 'U' ? 4 : array->element_bytes;
    for (char *number = array->data; number < end; number += width)
        for (char *low = number, *high = low + width - 1; low < high; low++) {
            const char byte = *low;
            *low = *high;
            *high-- = byte;
        }
}

static bool npy_make_row_major(npy_array *array) {
    const size_t bytes = npy_bytes(array), width = (size_t)array->element_bytes;
    char *sorted = malloc(bytes + 1);
    for (size_t from = 0; sorted && from < bytes / width; from++) {
        size_t rest = from, to = 0;
        for (int axis = 0; axis < array->rank; rest /= (size_t)array->shape[axis++])
            to = to * (size_t)array->shape[axis] + rest % (size_t)array->shape[axis];
        memcpy(sorted + to * width, array->data + from * width, width);
    }
    free(array->data);
    return (array->data = sorted) != NULL;
}

static const char *npy_read_stream(FILE *file, npy_array *array) {
    unsigned char start[8];
    char header[NPY_HEADER_BYTES] = {0}, order;
    uint32_t length = 0;
    if (!fread(start, 8, 1, file) || memcmp(start, NPY_MAGIC, 6)) return "it is not a .npy file";
    if (!fread(&length, start[6] == 1 ? 2 : 4, 1, file) || length >= sizeof header ||
        !fread(header, length, 1, file) || !npy_parse_shape(npy_value(header, "shape"), array))
        return "its header is damaged";
    const char *type = npy_value(header, "descr");
    if (sscanf(type, "%c%c%8d", &order, &array->kind, &array->element_bytes) != 3 ||
        !strchr("fiubVSU", array->kind) || array->element_bytes < 1)
        return "it does not hold real numbers, or strings of a fixed width";
    if (array->kind == 'U') array->element_bytes *= 4;
    const size_t bytes = npy_bytes(array);
    if (bytes > SIZE_MAX / 2 || !(array->data = malloc(bytes + 1))) return "not enough memory";
    if (fread(array->data, 1, bytes, file) != bytes) return "it is cut short";
    if (order == '>') npy_swap_bytes(array);
    const bool column_major = *npy_value(header, "fortran_order") == 'T';
    return column_major && !npy_make_row_major(array) ? "not enough memory" : NULL;
}

/* The caller frees `array->data`. */
static const char *npy_read(const char *path, npy_array *array) {
    FILE *file = fopen(path, "rb");
    if (!file) return strerror(errno);
    const char *problem = npy_read_stream(file, array);
    fclose(file);
    return problem;
}

static const char *npy_write(const char *path, const npy_array *array) {
    char header[NPY_HEADER_BYTES] = NPY_MAGIC "\1", *end = header + 10;
    const char *const limit = header + sizeof header;
    end += snprintf(end, (size_t)(limit - end),
                    "{'descr': '<%c%d', 'fortran_order': False, 'shape': (", array->kind,
                    array->element_bytes);
    for (int axis = 0; axis < array->rank; axis++)
        end += snprintf(end, (size_t)(limit - end), "%" PRId64 ", ", array->shape[axis]);
    for (*end++ = ')', *end++ = '}'; (end - header) % 64 != 63;) *end++ = ' ';
    *end++ = '\n';
    const uint16_t length = (uint16_t)(end - header - 10);
    memcpy(header + 8, &length, sizeof length);

    FILE *file = fopen(path, "wb");
    if (!file) return strerror(errno);
    const size_t bytes = npy_bytes(array);
    const bool whole = fwrite(header, (size_t)(end - header), 1, file) &&
                       fwrite(array->data, 1, bytes, file) == bytes;
    if (fclose(file) == 0 && whole) return NULL;
    const char *problem = strerror(errno);
    remove(path);
    return problem;
}

#endif
