/* Repeats a call from Python on arrays like the last ones. A tiny model takes less time than
 * ctypes needs for this. `runtime/repeats.py` passes in the few functions of Python's stable ABI
 * that it uses, so it needs no headers and links to no interpreter. */
#include "library.h"

typedef struct object object;

/* What follows the object header in a NumPy array, by NumPy's ABI. */
typedef struct {
    object *type; /* The header's last field. */
    void *data;
    int rank;
    const intptr_t *shape, *strides;
    object *base, *dtype;
    int flags;
} array_fields;

#define BRIEF_SECONDS 2e-5
enum { DENSE_AND_ALIGNED = 0x101, EQUAL = 2, FAST_CALL = 0x80, UNKNOWN = -1 };

typedef struct {
    smith_context *context;
    void **data;
    int64_t *shapes;
    double *seconds; /* Of the last call. */
    const int64_t *ranks;
    object *const *dtypes;
    intptr_t inputs, type_offset;
    object *ndarray, *empty, *codes, *string_dtype, *str;
    object *(*PyDict_GetItem)(object *, object *);
    object *(*PyList_GetItem)(object *, intptr_t);
    object *(*PyList_New)(intptr_t);
    int (*PyList_SetItem)(object *, intptr_t, object *);
    intptr_t (*PyList_Size)(object *);
    long (*PyLong_AsLong)(object *);
    object *(*PyLong_FromLong)(long);
    object *(*PyObject_CallObject)(object *, object *);
    object *(*PyObject_GetItem)(object *, object *);
    int (*PyObject_RichCompareBool)(object *, object *, int);
    void *(*PyEval_SaveThread)(void);
    void (*PyEval_RestoreThread)(void *);
    void (*Py_DecRef)(object *);
} caller;

static const array_fields *fields(const caller *py, const object *array) {
    return (const array_fields *)((const char *)array + py->type_offset);
}

static bool point_at_inputs(const caller *py, object *arrays) {
    const int64_t *size = py->shapes;
    if (py->PyList_Size(arrays) != py->inputs) return false;
    for (intptr_t index = 0; index < py->inputs; index++) {
        const array_fields *array = fields(py, py->PyList_GetItem(arrays, index));
        if (array->type != py->ndarray || array->rank != py->ranks[index]) return false;
        if ((array->flags & DENSE_AND_ALIGNED) != DENSE_AND_ALIGNED) return false;
        if (py->PyObject_RichCompareBool(array->dtype, py->dtypes[index], EQUAL) != 1) return false;
        for (int axis = 0; axis < array->rank; axis++)
            if (array->shape[axis] != *size++) return false;
        if (py->dtypes[index] != py->string_dtype) py->data[index] = array->data;
    }
    return true;
}

/* Writes the codes of the strings over those of the last call. False if Python has raised. */
static bool encode_strings(const caller *py, object *arrays) {
    for (intptr_t index = 0; py->codes && index < py->inputs; index++) {
        if (py->dtypes[index] != py->string_dtype) continue;
        const array_fields *array = fields(py, py->PyList_GetItem(arrays, index));
        int64_t count = 1;
        for (int axis = 0; axis < array->rank; axis++) count *= array->shape[axis];
        for (int64_t i = 0; i < count; i++) {
            object *item = ((object **)array->data)[i];
            const bool is_text = fields(py, item)->type == py->str;
            object *code = (is_text ? py->PyDict_GetItem : py->PyObject_GetItem)(py->codes, item);
            if (!code && !is_text) return false;
            ((int32_t *)py->data[index])[i] = code ? (int32_t)py->PyLong_AsLong(code) : UNKNOWN;
            if (!is_text) py->Py_DecRef(code);
        }
    }
    return true;
}

/* With other threads about, to give up the GIL takes longer than a tiny model does. Should the call
 * turn out long after all, its polls let them run. */
static int run(const caller *py) {
    if (*py->seconds < BRIEF_SECONDS) {
        const double start = smith_now();
        const int status = smith_run(py->context, py->data, py->shapes);
        *py->seconds = smith_now() - start;
        return status;
    }
    void *thread = py->PyEval_SaveThread();
    const int status = smith_call(py->context, py->data, py->shapes, py->seconds);
    py->PyEval_RestoreThread(thread);
    return status;
}

/* PyBytes_AsString, which is needed to find the others. */
static const void *(*contents)(object *bytes);

/* Takes a list of inputs, and a list of the arguments with which `empty` makes each output.
 * Gives the outputs, or a status: 0 if the inputs are unlike the last ones. */
static object *repeat(object *self, object *const *arguments, intptr_t count) {
    const caller *py = contents(self);
    if (count != 2 || !point_at_inputs(py, arguments[0])) return py->PyLong_FromLong(0);
    if (!encode_strings(py, arguments[0])) return NULL;
    count = py->PyList_Size(arguments[1]);
    object *outputs = py->PyList_New(count);
    for (intptr_t index = 0; outputs && index < count; index++) {
        object *array = py->PyObject_CallObject(py->empty, py->PyList_GetItem(arguments[1], index));
        if (!array) return py->Py_DecRef(outputs), NULL;
        py->data[py->inputs + index] = fields(py, array)->data;
        py->PyList_SetItem(outputs, index, array);
    }
    if (!outputs) return NULL;
    const int status = run(py);
    if (status == SMITH_OK) return outputs;
    py->Py_DecRef(outputs);
    return py->PyLong_FromLong(status);
}

/* A PyMethodDef, for a function whose `self` is a `caller` in a bytes object. */
SMITH_PUBLIC const void *smith_python_method(const void *(*PyBytes_AsString)(object *)) {
    static const struct {
        const char *name;
        object *(*function)(object *, object *const *, intptr_t);
        int flags;
        const char *documentation;
    } method = {"repeat", repeat, FAST_CALL, NULL};
    contents = PyBytes_AsString;
    return &method;
}
