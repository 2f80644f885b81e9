/* The encoding of a .tl file's tree: nodes in pre-order, each a tag and a body. */
#ifndef TL_IO_TREE_H
#define TL_IO_TREE_H

#include "io/bytes.h"

enum { TL_MAX_NESTING = 256 };

/* These numbers are stored in files. */
typedef enum {
    TL_NODE_NONE = 0,
    TL_NODE_FALSE = 1,
    TL_NODE_TRUE = 2,
    TL_NODE_INT = 3,
    TL_NODE_BIG_INT = 4,
    TL_NODE_FLOAT = 5,
    TL_NODE_COMPLEX = 6,
    TL_NODE_STR = 7,
    TL_NODE_BYTES = 8,
    TL_NODE_LIST = 9,
    TL_NODE_TUPLE = 10,
    TL_NODE_DICT = 11,
    TL_NODE_TENSOR = 12,
    TL_NODE_COUNTER = 13, /* a dict, but for its type */
    /* From version 2 on. These are dicts too, whose attributes come before their members. */
    TL_NODE_ORDERED_DICT = 14, /* a state dict's _metadata, or None */
    TL_NODE_RECORD = 15,       /* its type's name, and how to make the object again */
    TL_NODE_KEY = 16           /* no value: it comes before a key that is no str or int */
} tl_node_tag;

typedef struct {
    tl_node_tag tag;
    int64_t number; /* an int's value, a tensor's entry, a container's members, or the length of */
    const char *bytes; /* these, the body of a big int, float, complex, str or bytes */
} tl_node;

/* A container's members follow it; a dict's are key, value, key, value. */
void tl_node_write(tl_bytes *tree, tl_node node);
tl_node tl_node_read(tl_cursor *tree);

static inline bool tl_node_has_keys(tl_node node) {
    return node.tag == TL_NODE_DICT || node.tag == TL_NODE_COUNTER ||
           node.tag == TL_NODE_ORDERED_DICT || node.tag == TL_NODE_RECORD;
}

/* How many values come between a container and its first member. */
static inline int tl_node_attributes(tl_node node) {
    return node.tag == TL_NODE_RECORD ? 2 : node.tag == TL_NODE_ORDERED_DICT;
}

static inline bool tl_node_is_container(tl_node node) {
    return node.tag == TL_NODE_LIST || node.tag == TL_NODE_TUPLE || tl_node_has_keys(node);
}

/* Moves past the next value. With `to_first_tensor` it stops after one, and says if it did. */
bool tl_tree_skip(tl_cursor *tree, bool to_first_tensor);

/* Reads a container's node, and moves to its first member. */
tl_node tl_tree_enter(tl_cursor *tree);

/* Moves from a dict to the value of the str `key`. Returns false if it has none. */
bool tl_tree_find(tl_cursor *tree, const char *key, int64_t size);

/* The lowest version of the format that has all of a tree's tags. */
uint32_t tl_tree_version(tl_cursor tree);

/* Checks that `tree` is exactly one well-formed value of that version, within the nesting limit,
 * whose tensors are numbered below `tensors`. After that its nodes can be read without checks. */
tl_status tl_tree_check(tl_cursor tree, uint32_t version, int64_t tensors, tl_error *error);

#endif
