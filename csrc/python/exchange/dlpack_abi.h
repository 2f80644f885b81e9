/* The structs and numbers of DLPack 1.3, laid out as its dlpack.h has them. */
#ifndef TL_PYTHON_DLPACK_ABI_H
#define TL_PYTHON_DLPACK_ABI_H

#include <stdint.h>

enum { DL_MAJOR_VERSION = 1, DL_MINOR_VERSION = 3 };
enum { DL_CPU = 1, DL_CUDA_HOST = 3, DL_ROCM_HOST = 11 };
enum { DL_READONLY = 1, DL_COPIED = 2 };

typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* strides count elements. Before 1.2, NULL meant C order */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* A type offers its exchange table as an attribute that holds a capsule. */
#define DL_TABLE_ATTRIBUTE "__dlpack_c_exchange_api__"
#define DL_TABLE_CAPSULE "dlpack_exchange_api"

/* `kind` is the name of a Python exception. */
typedef void dl_error_setter(void *context, const char *kind, const char *message);

/* Each function returns 0 or -1. `allocate` needs no GIL, and the rest set a Python exception. */
typedef struct dl_table {
    uint32_t major, minor;
    const struct dl_table *older; /* of another major version, only the fields up to here hold */
    int (*allocate)(dl_tensor *prototype, dl_versioned **out, void *error_context,
                    dl_error_setter *set_error);
    int (*managed_from_object)(void *object, dl_versioned **out);
    int (*managed_to_object)(dl_versioned *managed, void **object);
    int (*borrow_from_object)(void *object, dl_tensor *out); /* the one that may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_table;

#endif
