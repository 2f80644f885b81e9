/* Writes a .tl file to standard output, by way of the cast, transpose, reduction and checksum
 * kernels. Every architecture must write the same bytes. */
#include <stdio.h>
#include <stdlib.h>

#include "../c/write_object.h"
#include "core/copy.h"
#include "core/reduce.h"
#include "core/runtime.h"
#include "io/tree.h"

enum { ROWS = 203, COLUMNS = 301, TENSORS = 2 * TL_DTYPE_COUNT + 4 };

static tl_error error;
static tl_layout layouts[TENSORS];
static tl_array tensors[TENSORS];
static int count;

static void require(tl_status status) {
    if (!status) return;
    fprintf(stderr, "%s\n", error.message);
    _Exit(1);
}

static tl_array *new_tensor(tl_dtype dtype, int ndim, const int64_t *shape) {
    tl_block block;
    require(tl_layout_contiguous(&layouts[count], dtype, ndim, shape, &error));
    require(tl_block_allocate(&block, tl_layout_nbytes(&layouts[count]), false, &error));
    tensors[count] = tl_array_at(block.data, &layouts[count]);
    return &tensors[count++];
}

static void add_casts_and_transposes(const tl_array *source) {
    static const int64_t turned_shape[] = {COLUMNS, ROWS};
    static int64_t turned_strides[TL_DTYPE_COUNT][2];
    for (tl_dtype dtype = 0; dtype < TL_DTYPE_COUNT; dtype++) {
        const tl_array *cast = new_tensor(dtype, 2, source->shape);
        require(tl_copy(cast, source, NULL, &error));
        turned_strides[dtype][0] = cast->strides[1];
        turned_strides[dtype][1] = cast->strides[0];
        tensors[count++] = (tl_array){cast->data, dtype, 2, turned_shape, turned_strides[dtype]};
    }
}

int main(void) {
    static float values[ROWS][COLUMNS];
    static const int64_t shape[] = {ROWS, COLUMNS}, strides[] = {sizeof *values, sizeof **values};
    uint32_t state = 1;
    for (int i = 0; i < ROWS * COLUMNS; i++)
        values[i / COLUMNS][i % COLUMNS] = (float)((state = state * 69069 + 1) >> 8) / 140000;
    const tl_array source = {(char *)values, TL_FLOAT32, 2, shape, strides};

    require(tl_runtime_init(&error));
    add_casts_and_transposes(&source);
    for (int i = 0; i < 4; i++) {
        const tl_reduce_request request = {i < 2 ? TL_SUM : TL_STD, 1u << i % 2, 0};
        char *result = new_tensor(TL_FLOAT64, 1, &shape[1 - i % 2])->data;
        require(tl_reduce(result, TL_FLOAT64, &source, request, NULL, &error));
    }

    tl_bytes tree = {0};
    tl_node_write(&tree, (tl_node){.tag = TL_NODE_LIST, .number = count});
    for (int i = 0; i < count; i++)
        tl_node_write(&tree, (tl_node){.tag = TL_NODE_TENSOR, .number = i});
    int64_t length;
    require(write_object(&(tl_sink){.descriptor = fileno(stdout)}, tensors, count, &tree, &length,
                         &error));
    return 0;
}
