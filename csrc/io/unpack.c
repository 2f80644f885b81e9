#include "io/unpack.h"

#include <stdlib.h>

#include "core/copy.h"
#include "io/table.h"

/* Elements that need converting pass through a buffer that stays in the cache. */
enum { CONVERTED_BYTES = 64 << 10 };

static void insert_axis(tl_unpacker *self, int64_t extent, int64_t stored_stride, int64_t stride) {
    if (stored_stride < 0) {
        self->target_shift += (extent - 1) * stride;
        stored_stride = -stored_stride;
        stride = -stride;
    }
    self->extent += (extent - 1) * stored_stride;
    int axis = self->ndim++;
    for (; axis && self->stored_strides[axis - 1] < stored_stride; axis--) {
        self->shape[axis] = self->shape[axis - 1];
        self->stored_strides[axis] = self->stored_strides[axis - 1];
        self->strides[axis] = self->strides[axis - 1];
    }
    self->shape[axis] = extent;
    self->stored_strides[axis] = stored_stride;
    self->strides[axis] = stride;
}

tl_unpacker *tl_unpacker_new(const tl_array *stored, int conversions, const tl_array *target) {
    const size_t ndim = (size_t)stored->ndim;
    tl_unpacker *self = malloc(sizeof *self + 3 * ndim * sizeof *self->dims);
    if (!self) return NULL;
    *self = (tl_unpacker){stored->dtype, target->dtype, .conversions = conversions,
                          .extent = tl_itemsize(stored->dtype)};
    self->shape = self->dims;
    self->stored_strides = self->dims + ndim;
    self->strides = self->dims + 2 * ndim;
    for (int axis = 0; axis < stored->ndim; axis++)
        if (stored->shape[axis] > 1)
            insert_axis(self, stored->shape[axis], stored->strides[axis], target->strides[axis]);
    return self;
}

#define SWAP_EACH(bits)                                                                            \
    for (int64_t i = 0; i < nbytes / ((bits) / 8); i++)                                            \
    ((uint##bits##_t *)bytes)[i] = __builtin_bswap##bits(((uint##bits##_t *)bytes)[i])

static void swap_bytes(char *bytes, int64_t nbytes, int size) {
    if (size == 2) SWAP_EACH(16);
    if (size == 4) SWAP_EACH(32);
    if (size == 8) SWAP_EACH(64);
}

/* Every `step` bytes, of a number of `size` bytes. */
static void negate(char *bytes, int64_t nbytes, int size, int step, bool is_integer) {
    for (int64_t at = 0; at < nbytes; at += step) {
        uint64_t bits = 0;
        memcpy(&bits, bytes + at, (size_t)size);
        bits = is_integer ? -bits : bits ^ UINT64_C(1) << (8 * size - 1);
        memcpy(bytes + at, &bits, (size_t)size);
    }
}

static void convert(char *bytes, int64_t nbytes, tl_dtype dtype, int conversions) {
    const int size = tl_itemsize(dtype) / (tl_dtypes[dtype].kind == 'c' ? 2 : 1);
    if (conversions & TL_SWAP_BYTES) swap_bytes(bytes, nbytes, size);
    if (conversions & TL_CONJUGATE) negate(bytes + size, nbytes - size, size, 2 * size, false);
    if (conversions & TL_NEGATE) negate(bytes, nbytes, size, size, tl_is_integer(dtype));
}

typedef struct {
    const tl_unpacker *unpacker;
    const char *bytes;
    int64_t begin, end;
    int64_t shape[TL_MAX_DIMS]; /* of the box that is being copied */
    tl_error *error;
} window;

static tl_status copy_converted(const tl_array *target, const tl_array *stored, int conversions,
                                tl_error *error) {
    const int64_t nbytes = tl_array_nbytes(stored);
    char *buffer = malloc((size_t)nbytes);
    if (!buffer) return tl_fail_memory(error, nbytes);
    tl_copy_range(buffer, stored, 0, tl_count(stored->ndim, stored->shape));
    convert(buffer, nbytes, stored->dtype, conversions);
    tl_layout layout;
    tl_layout_contiguous(&layout, stored->dtype, stored->ndim, stored->shape, error);
    const tl_array converted = tl_array_at(buffer, &layout);
    const tl_status status = tl_copy_part(target, &converted, nbytes, NULL, error);
    free(buffer);
    return status;
}

/* Copies `count` steps along an axis, each with all of the later axes. */
static tl_status copy_box(window *w, int axis, int64_t count, int64_t at, char *to) {
    const tl_unpacker *u = w->unpacker;
    const int ndim = u->ndim - axis;
    for (int i = 0; i < ndim; i++) w->shape[i] = i ? u->shape[axis + i] : count;
    const tl_array target = {to, u->dtype, ndim, w->shape, u->strides + axis};
    const tl_array stored = {(char *)w->bytes + (at - w->begin), u->stored_dtype, ndim, w->shape,
                             u->stored_strides + axis};
    const int64_t nbytes = tl_array_nbytes(&stored);
    if (!u->conversions) return tl_copy_part(&target, &stored, nbytes, NULL, w->error);
    if (nbytes <= CONVERTED_BYTES)
        return copy_converted(&target, &stored, u->conversions, w->error);
    if (count == 1) return copy_box(w, axis + 1, u->shape[axis + 1], at, to);
    const int64_t half = count / 2;
    if (copy_box(w, axis, half, at, to)) return w->error->status;
    return copy_box(w, axis, count - half, at + half * u->stored_strides[axis],
                    to + half * u->strides[axis]);
}

/* How many of `count` steps from `at` come before `limit`. */
static int64_t steps_before(int64_t limit, int64_t at, int64_t stride, int64_t count) {
    return limit <= at ? 0 : tl_min(tl_ceil_div(limit - at, stride), count);
}

/* The elements along `axis` and those after it start from `at` to `at + reach`. */
static tl_status clip(window *w, int axis, int64_t at, int64_t reach, char *to) {
    const tl_unpacker *u = w->unpacker;
    if (at >= w->end || at + reach < w->begin) return TL_OK;
    const int64_t count = axis < u->ndim ? u->shape[axis] : 1;
    if (at >= w->begin && at + reach < w->end) return copy_box(w, axis, count, at, to);

    const int64_t stride = u->stored_strides[axis], inner = reach - (count - 1) * stride;
    const int64_t first_whole = steps_before(w->begin, at, stride, count);
    const int64_t whole = steps_before(w->end - inner, at, stride, count) - first_whole;
    const int64_t end = steps_before(w->end, at, stride, count);
    for (int64_t i = steps_before(w->begin - inner, at, stride, count); i < end;) {
        const bool is_whole = i == first_whole && whole > 0;
        if (is_whole ? copy_box(w, axis, whole, at + i * stride, to + i * u->strides[axis])
                     : clip(w, axis + 1, at + i * stride, inner, to + i * u->strides[axis]))
            return w->error->status;
        i += is_whole ? whole : 1;
    }
    return TL_OK;
}

tl_status tl_unpack(const tl_unpacker *unpacker, char *to, const char *bytes, int64_t begin,
                    int64_t end, tl_error *error) {
    window w;
    w.unpacker = unpacker;
    w.bytes = bytes;
    w.begin = begin;
    w.end = end;
    w.error = error;
    return clip(&w, 0, 0, unpacker->extent - tl_itemsize(unpacker->stored_dtype), to);
}
