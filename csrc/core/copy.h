/* Copying, casting and filling. They are one operation: a fill copies from a 0-d source.
 * Nothing here needs its elements to be aligned. */
#ifndef TL_CORE_COPY_H
#define TL_CORE_COPY_H

#include "core/allocator.h"
#include "core/layout.h"

/* Writes `source`, which must broadcast to `target`'s shape, into `target`, casting as NumPy does.
 * If they overlap, the result is as if the source had been copied first. Fails with nothing written
 * if that copy cannot be allocated, or part way if `interrupt` (which may be NULL) says stop. */
tl_status tl_copy(const tl_array *target, const tl_array *source, tl_interrupt *interrupt,
                  tl_error *error);

/* The same, for a target that is not empty, lies apart from the source, and is one part of a result
 * of `whole_nbytes`. */
tl_status tl_copy_part(const tl_array *target, const tl_array *source, int64_t whole_nbytes,
                       tl_interrupt *interrupt, tl_error *error);

typedef struct {
    tl_block block;
    tl_layout layout;
} tl_aside;

/* Replaces a non-empty `*source` by a private copy that broadcasts to its shape. The caller frees
 * `aside->block`, even on failure. */
tl_status tl_copy_aside(tl_aside *aside, tl_array *source, tl_interrupt *interrupt,
                        tl_error *error);

/* Packs `count` elements of `source`, from number `first` in C order, into separate memory. It is
 * for use within a task. */
void tl_copy_range(char *to, const tl_array *source, int64_t first, int64_t count);

/* memcpy on all cores. */
void tl_copy_bytes(char *to, const char *from, int64_t nbytes);

/* The floating-point flags (FE_*) by which a cast reports values that its target cannot hold. */
int tl_cast_flags(tl_dtype to, tl_dtype from);

#endif
