/* A whole file in memory: mapped where the system can, so that processes share it, else read. */
#ifndef MAPPING_H
#define MAPPING_H

#include "../model.h"

/* It differs after a write: a program can set a file's mtime, but not its ctime. */
typedef struct {
    int64_t bytes, seconds, nanoseconds;
} stamp;

typedef struct {
    void *data, *allocation;
    size_t bytes;
    int descriptor;
    stamp checked; /* From before the contents were last checked. */
} mapping;

#if defined(__unix__) || defined(__APPLE__)
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_ctim st_ctimespec
#endif

static stamp stamp_of(const mapping *file) {
    struct stat facts;
    if (!file->allocation || fstat(file->descriptor, &facts)) return file->checked;
    return (stamp){facts.st_size, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec};
}

/* Reading a mapping past the end of its file would crash. */
static int is_cut_short(const mapping *file) { return (size_t)stamp_of(file).bytes < file->bytes; }

static model_status map_descriptor(mapping *file, int descriptor) {
    struct stat facts;
    if (fstat(descriptor, &facts)) return MODEL_NO_WEIGHTS;
    if (!S_ISREG(facts.st_mode) || !facts.st_size) return MODEL_DAMAGED_WEIGHTS;
    void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED) return errno == ENOMEM ? MODEL_NO_MEMORY : MODEL_NO_WEIGHTS;
    *file = (mapping){data, data, (size_t)facts.st_size, descriptor, {0, 0, 0}};
    file->checked = stamp_of(file);
    return MODEL_OK;
}

static model_status map_file(mapping *file, const char *path) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return MODEL_NO_WEIGHTS;
    const model_status status = map_descriptor(file, descriptor);
    const int cause = errno;
    if (status) close(descriptor);
    errno = cause;
    return status;
}

static void unmap_file(mapping *file) {
    if (!file->allocation) return;
    munmap(file->allocation, file->bytes);
    close(file->descriptor);
}
#else
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32 /* Its long has 32 bits. */
#define seek_to _fseeki64
#define position_in _ftelli64
#else
#define seek_to fseek
#define position_in ftell
#endif

static model_status map_file(mapping *file, const char *path) {
    FILE *stream = fopen(path, "rb");
    if (!stream) return MODEL_NO_WEIGHTS;
    const int64_t bytes = seek_to(stream, 0, SEEK_END) ? -1 : position_in(stream);
    char *allocation = bytes < 0 ? NULL : malloc((size_t)bytes + 64);
    model_status status = bytes < 0 ? MODEL_NO_WEIGHTS : MODEL_NO_MEMORY;
    if (allocation) {
        char *data = allocation + (-(uintptr_t)allocation & 63);
        *file = (mapping){.data = data, .allocation = allocation, .bytes = (size_t)bytes};
        rewind(stream);
        const size_t found = fread(file->data, 1, file->bytes, stream);
        status = found == file->bytes ? MODEL_OK : MODEL_NO_WEIGHTS;
    }
    fclose(stream);
    return status;
}

/* Nothing can change a copy. */
static stamp stamp_of(const mapping *file) { return file->checked; }

static int is_cut_short(const mapping *file) {
    (void)file;
    return 0;
}

static void unmap_file(mapping *file) { free(file->allocation); }
#endif

#endif
