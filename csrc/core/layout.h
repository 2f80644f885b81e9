/* Layouts: where a tensor's elements lie. Everything here is a pure function of values.
 *
 * A layout is valid if the product of its non-zero extents and item size fits in an int64_t, and so
 * does the distance between any two of its elements. Every function keeps a valid layout valid, and
 * leaves it as it was on failure. Axes passed in are already within [0, ndim). */
#ifndef TL_CORE_LAYOUT_H
#define TL_CORE_LAYOUT_H

#include "core/dtype.h"
#include "core/error.h"

enum { TL_MAX_DIMS = 64 };

typedef struct {
    int ndim;
    int64_t extents[TL_MAX_DIMS];
} tl_shape;

typedef struct {
    tl_dtype dtype;
    int ndim;
    int64_t offset; /* bytes from the start of the storage to element 0 */
    int64_t shape[TL_MAX_DIMS];
    int64_t strides[TL_MAX_DIMS]; /* in bytes; may be zero or negative */
} tl_layout;

/* A valid layout at an address. It borrows all that it points to. */
typedef struct {
    char *data;
    tl_dtype dtype;
    int ndim;
    const int64_t *shape, *strides;
} tl_array;

static inline tl_array tl_array_at(char *base, const tl_layout *layout) {
    return (tl_array){base + layout->offset, layout->dtype, layout->ndim, layout->shape,
                      layout->strides};
}

static inline int64_t tl_count(int ndim, const int64_t *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < ndim; axis++) count *= shape[axis];
    return count;
}

static inline int64_t tl_array_nbytes(const tl_array *array) {
    return tl_count(array->ndim, array->shape) * tl_itemsize(array->dtype);
}

static inline int64_t tl_layout_nbytes(const tl_layout *layout) {
    return tl_count(layout->ndim, layout->shape) * tl_itemsize(layout->dtype);
}

static inline int64_t tl_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tl_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tl_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t tl_round_up(int64_t a, int64_t step) { return tl_ceil_div(a, step) * step; }

bool tl_same_shape(int ndim, const int64_t *shape, int other_ndim, const int64_t *other);

/* As in NumPy, axes of extent 1 do not count, and an empty array is contiguous and aligned. */
bool tl_array_is_contiguous(const tl_array *array);
bool tl_array_is_fortran(const tl_array *array);
bool tl_array_is_aligned(const tl_array *array);

/* True if the two show the same elements of the same memory in the same order. */
bool tl_array_is_same_view(const tl_array *a, const tl_array *b);

/* The bytes that an array reaches, relative to its element 0: [low, high). Empty if it is. */
typedef struct {
    int64_t low, high;
} tl_span;

tl_span tl_array_span(const tl_array *array);

/* Both err towards true. The first compares spans by address; the second asks whether each axis
 * steps past all that the closer ones reach. */
bool tl_arrays_may_overlap(const tl_array *a, const tl_array *b);
bool tl_array_may_overlap_itself(const tl_array *array);

enum { TL_MAX_OPERANDS = 4 };

/* One axis of several arrays that are walked together. */
typedef struct {
    int64_t extent;
    int64_t strides[TL_MAX_OPERANDS];
} tl_axis;

/* True if `inner` ends where the next step along `outer` begins, in every operand. */
static inline bool tl_axes_are_adjacent(const tl_axis *outer, const tl_axis *inner, int operands) {
    for (int i = 0; i < operands; i++)
        if (outer->strides[i] != inner->strides[i] * inner->extent) return false;
    return true;
}

/* Joins adjacent axes, in place. Returns how many are left. */
int tl_merge_operand_axes(int ndim, tl_axis *axes, int operands);

/* The same for one array. It also drops the axes of fewer than two elements. */
int tl_merge_axes(int ndim, int64_t *shape, int64_t *strides);

/* Widens `shape` so that `other` broadcasts to it. Returns false if no shape suits both. */
bool tl_shape_broadcast(tl_shape *shape, int ndim, const int64_t *other);

/* Checks a shape, and gives the size of its elements. */
tl_status tl_shape_nbytes(tl_dtype dtype, int ndim, const int64_t *shape, int64_t *result,
                          tl_error *error);

/* These two make valid layouts, at offset 0, from numbers that nobody has checked. */
tl_status tl_layout_contiguous(tl_layout *layout, tl_dtype dtype, int ndim, const int64_t *shape,
                               tl_error *error);
/* Strides count `unit` bytes each. NULL strides mean C order. */
tl_status tl_layout_strided(tl_layout *layout, tl_dtype dtype, int ndim, const int64_t *shape,
                            const int64_t *strides, int64_t unit, tl_error *error);

#endif
