/* The one loop and the layout algebra, against element-by-element arithmetic. */
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "core/copy.h"
#include "core/copy_tiles.h"
#include "core/pool.h"
#include "core/repeat.h"
#include "core/views.h"

static int64_t offset_of(const tl_layout *layout, int64_t element) {
    int64_t offset = layout->offset;
    for (int axis = layout->ndim - 1; axis >= 0; element /= layout->shape[axis--])
        offset += element % layout->shape[axis] * layout->strides[axis];
    return offset;
}

/* Lays a shape out in a random axis order, with gaps and reversals. Returns the bytes needed. */
static int64_t scatter(tl_layout *layout) {
    int order[TL_MAX_DIMS];
    for (int i = 0; i < layout->ndim; i++) {
        int64_t other = random_below(i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    int64_t nbytes = tl_itemsize(layout->dtype);
    layout->offset = 0;
    for (int i = 0; i < layout->ndim; i++) {
        int axis = order[i];
        layout->strides[axis] = nbytes *= random_below(5) ? 1 : 2;
        nbytes *= layout->shape[axis];
        if (!random_below(5))
            tl_layout_slice(layout, axis, layout->shape[axis] - 1, -1, layout->shape[axis]);
    }
    return nbytes;
}

static void random_shape(tl_layout *layout, int64_t most_elements) {
    static const tl_dtype by_size[] = {TL_UINT8, TL_INT16, TL_FLOAT32, TL_INT64, TL_COMPLEX128};
    layout->dtype = by_size[random_below(5)];
    layout->ndim = (int)random_below(5);
    for (int axis = 0; axis < layout->ndim; axis++) {
        layout->shape[axis] = 1 + random_below(tl_min(most_elements, random_below(2) ? 5 : 700));
        most_elements /= layout->shape[axis];
    }
}

TEST(copies_between_any_two_layouts_put_each_element_in_its_place) {
    for (int round = 0; round < 600; round++) {
        tl_layout to, from;
        tl_error error;
        random_shape(&to, round % 10 ? 3000 : 300000);
        from = to;
        tl_stream_bytes = round % 3 ? INT64_MAX : 0;
        char *target = random_block(scatter(&to)), *source = random_block(scatter(&from));
        tl_array to_array = tl_array_at(target, &to), from_array = tl_array_at(source, &from);
        CHECK(!tl_copy(&to_array, &from_array, NULL, &error));
        for (int64_t i = 0; i < tl_count(to.ndim, to.shape); i++)
            CHECK(!memcmp(target + offset_of(&to, i), source + offset_of(&from, i),
                          (size_t)tl_itemsize(to.dtype)));
        free(target);
        free(source);
    }
}

TEST(casts_between_any_two_layouts_put_each_element_in_its_place) {
    for (int round = 0; round < 600; round++) {
        tl_layout to, from;
        tl_error error;
        random_shape(&to, round % 10 ? 3000 : 100000);
        from = to;
        from.dtype = round % 2 ? TL_INT8 : TL_INT32;
        tl_stream_bytes = round % 3 ? INT64_MAX : 0;
        char *target = random_block(scatter(&to)), *source = random_block(scatter(&from));
        if (from.ndim && !random_below(3)) from.strides[random_below(from.ndim)] = 0;
        tl_array to_array = tl_array_at(target, &to), from_array = tl_array_at(source, &from);
        CHECK(!tl_copy(&to_array, &from_array, NULL, &error));
        for (int64_t i = 0; i < tl_count(to.ndim, to.shape); i++) {
            char item[TL_MAX_ITEMSIZE];
            tl_cast_item(item, to.dtype, source + offset_of(&from, i), from.dtype);
            CHECK(!memcmp(target + offset_of(&to, i), item, (size_t)tl_itemsize(to.dtype)));
        }
        free(target);
        free(source);
    }
}

TEST(counts_that_change_after_they_are_added_up_write_nothing_outside_the_target) {
    enum { EXTENT = 20000, GUARD = 64 };
    const int64_t extent = EXTENT, stride = 1;
    int64_t *counts = (int64_t *)random_block(EXTENT * sizeof *counts);
    for (int i = 0; i < EXTENT; i++) counts[i] = 1;
    tl_repeats repeats;
    tl_error error;
    CHECK(!tl_repeats_init(&repeats, counts, EXTENT, &error));
    for (int i = 0; i < EXTENT; i++) counts[i] = random_below(20) - 2;
    char *source = random_block(EXTENT), *target = random_block(EXTENT + GUARD), guard[GUARD];
    memcpy(guard, target + EXTENT, GUARD);
    const tl_move move = {{target, TL_UINT8, 1, &extent, &stride},
                          {source, TL_UINT8, 1, &extent, &stride},
                          NULL,
                          &error};
    tl_pool_set_threads(1); /* the tasks' parts may now overlap */
    CHECK(!tl_move_repeated_by(&move, 0, &repeats));
    CHECK(!memcmp(guard, target + EXTENT, GUARD));
    free(repeats.starts);
    free(counts);
    free(source);
    free(target);
}

TEST(any_range_of_elements_can_be_packed) {
    for (int round = 0; round < 2000; round++) {
        tl_layout from;
        random_shape(&from, 2000);
        const int itemsize = tl_itemsize(from.dtype);
        int64_t total = tl_count(from.ndim, from.shape), first = random_below(total);
        int64_t count = 1 + random_below(total - first);
        char *source = random_block(scatter(&from)), *packed = random_block(count * itemsize);
        tl_array array = tl_array_at(source, &from);
        tl_copy_range(packed, &array, first, count);
        for (int64_t i = 0; i < count; i++)
            CHECK(!memcmp(packed + i * itemsize, source + offset_of(&from, first + i),
                          (size_t)itemsize));
        free(source);
        free(packed);
    }
}

/* If any strides show the elements, they are the steps from element 0. */
static bool has_view(const tl_layout *from, tl_layout to) {
    int64_t elements = 1;
    to.offset = from->offset;
    for (int axis = to.ndim - 1; axis >= 0; elements *= to.shape[axis--])
        to.strides[axis] = offset_of(from, elements) - from->offset;
    for (int64_t i = 0; i < elements; i++)
        if (offset_of(&to, i) != offset_of(from, i)) return false;
    return true;
}

TEST(a_view_is_found_exactly_when_one_exists) {
    int found = 0, refused = 0;
    for (int round = 0; round < 5000; round++) {
        tl_layout from, to;
        tl_error error;
        random_shape(&from, 200);
        scatter(&from);
        int64_t count = tl_count(from.ndim, from.shape), rest = count;
        tl_shape shape = {1 + (int)random_below(4), {-1}};
        for (int axis = 1; axis < shape.ndim; rest /= shape.extents[axis++])
            for (shape.extents[axis] = 1 + random_below(6); rest % shape.extents[axis];)
                shape.extents[axis]--;
        CHECK(!tl_layout_reshaped(&from, &shape, &to, &error));
        int blockers[2];
        bool exists = has_view(&from, to);
        CHECK(tl_layout_view(&from, &to, blockers) == exists);
        for (int64_t i = 0; exists && i < count; i++)
            CHECK(offset_of(&to, i) == offset_of(&from, i));
        *(exists ? &found : &refused) += 1;
    }
    CHECK(found > 500 && refused > 500);
}
