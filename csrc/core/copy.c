#include "core/copy.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "core/copy_tiles.h"
#include "kernels/kernels.h"

enum { SMALL_BYTES = 128 << 10 }; /* less is one task, and not worth planning */

tl_status tl_copy_part(const tl_array *target, const tl_array *source, int64_t whole_nbytes,
                       tl_interrupt *interrupt, tl_error *error) {
    tl_copy_plan plan = tl_plan_copy(target->dtype, source->dtype, whole_nbytes);
    tl_loop loop;
    tl_loop_init(&loop, (tl_array[]){*target, *source}, 2);
    return tl_loop_run(&loop, tl_copy_arranging(&loop, &plan), &plan, interrupt, error);
}

static tl_status copy_separate(const tl_array *target, const tl_array *source,
                               tl_interrupt *interrupt, tl_error *error) {
    return tl_copy_part(target, source, tl_array_nbytes(target), interrupt, error);
}

tl_status tl_copy_aside(tl_aside *aside, tl_array *source, tl_interrupt *interrupt,
                        tl_error *error) {
    /* Axes that the source only repeats need no room. */
    int64_t shape[TL_MAX_DIMS];
    tl_array distinct = *source;
    distinct.shape = shape;
    for (int axis = 0; axis < source->ndim; axis++)
        shape[axis] = source->strides[axis] ? source->shape[axis] : 1;

    aside->block = (tl_block){0};
    if (tl_layout_contiguous(&aside->layout, source->dtype, source->ndim, shape, error) ||
        tl_block_allocate(&aside->block, tl_layout_nbytes(&aside->layout), false, error))
        return error->status;
    *source = tl_array_at(aside->block.data, &aside->layout);
    return copy_separate(source, &distinct, interrupt, error);
}

static tl_status copy_through_buffer(const tl_array *target, tl_array source,
                                     tl_interrupt *interrupt, tl_error *error) {
    tl_aside aside;
    tl_status status = tl_copy_aside(&aside, &source, interrupt, error);
    if (!status) status = copy_separate(target, &source, interrupt, error);
    tl_block_free(&aside.block);
    return status;
}

/* Returns false, with nothing done, unless one call of a kernel does it. */
static bool copy_at_once(const tl_array *target, const tl_array *source, int64_t nbytes) {
    if (nbytes >= SMALL_BYTES || target->dtype != source->dtype || !tl_array_is_contiguous(target))
        return false;
    const bool is_apart = llabs((intptr_t)target->data - (intptr_t)source->data) >= nbytes;
    const int size = tl_itemsize(target->dtype);
    if (source->ndim == 0 && is_apart)
        tl_kernels.fill(target->data, source->data, nbytes / size, size, false);
    else if (tl_array_nbytes(source) != nbytes || !tl_array_is_contiguous(source))
        return false;
    else if (is_apart)
        tl_kernels.copy(target->data, source->data, nbytes);
    else
        memmove(target->data, source->data, (size_t)nbytes);
    return true;
}

tl_status tl_copy(const tl_array *target, const tl_array *source, tl_interrupt *interrupt,
                  tl_error *error) {
    const int64_t nbytes = tl_array_nbytes(target);
    if (nbytes == 0 || tl_array_is_same_view(target, source)) return TL_OK;
    if (copy_at_once(target, source, nbytes)) return TL_OK;
    /* A lone value is cast once, not once for each element. */
    _Alignas(TL_MAX_ITEMSIZE) char item[TL_MAX_ITEMSIZE];
    if (source->ndim == 0 && source->dtype != target->dtype) {
        tl_cast_item(item, target->dtype, source->data, source->dtype);
        tl_array value = {.data = item, .dtype = target->dtype};
        return copy_separate(target, &value, interrupt, error);
    }
    if (tl_arrays_may_overlap(target, source))
        return copy_through_buffer(target, *source, interrupt, error);
    return copy_separate(target, source, interrupt, error);
}

/* A range in C order is a few boxes. This copies the largest that starts at `first`, and returns
 * its number of elements. */
static int64_t copy_box(char *to, const tl_array *source, int64_t first, int64_t count) {
    int64_t shape[TL_MAX_DIMS], strides[TL_MAX_DIMS], elements = 1;
    tl_array box = {source->data, source->dtype, source->ndim, shape, source->strides};
    bool may_grow = true;
    for (int axis = source->ndim - 1; axis >= 0; axis--) {
        int64_t position = first % source->shape[axis];
        first /= source->shape[axis];
        box.data += position * source->strides[axis];
        shape[axis] = may_grow ? tl_min(source->shape[axis] - position, count / elements) : 1;
        may_grow &= shape[axis] == source->shape[axis];
        strides[axis] = elements * tl_itemsize(source->dtype);
        elements *= shape[axis];
    }
    tl_error unused;
    copy_separate(&(tl_array){to, box.dtype, box.ndim, shape, strides}, &box, NULL, &unused);
    return elements;
}

void tl_copy_range(char *to, const tl_array *source, int64_t first, int64_t count) {
    const int itemsize = tl_itemsize(source->dtype);
    if (tl_array_is_contiguous(source)) {
        tl_kernels.copy(to, source->data + first * itemsize, count * itemsize);
        return;
    }
    for (int64_t done = 0; done < count;)
        done += copy_box(to + done * itemsize, source, first + done, count - done);
}

void tl_copy_bytes(char *to, const char *from, int64_t nbytes) {
    const int64_t stride = 1;
    tl_error unused;
    if (nbytes &&
        copy_separate(&(tl_array){to, TL_UINT8, 1, &nbytes, &stride},
                      &(tl_array){(char *)from, TL_UINT8, 1, &nbytes, &stride}, NULL, &unused))
        memcpy(to, from, (size_t)nbytes); /* the pool could not run it */
}

int tl_cast_flags(tl_dtype to, tl_dtype from) {
    const char to_kind = tl_dtypes[to].kind, from_kind = tl_dtypes[from].kind;
    if (to == from || to_kind == 'b') return 0;
    if (to_kind == 'i' || to_kind == 'u')
        return from_kind == 'f' || from_kind == 'c' ? FE_INVALID : 0;
    bool narrows_double =
        (from == TL_FLOAT64 || from == TL_COMPLEX128) && tl_dtypes[to].alignment < 8;
    return narrows_double || to == TL_FLOAT16 ? FE_OVERFLOW : 0;
}
