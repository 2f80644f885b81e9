#include "io/tree.h"

#include "kernels/kernels.h"

void tl_node_write(tl_bytes *tree, tl_node node) {
    tl_bytes_append_byte(tree, (uint8_t)node.tag);
    switch (node.tag) {
    case TL_NODE_NONE:
    case TL_NODE_FALSE:
    case TL_NODE_TRUE:
    case TL_NODE_KEY:
    case TL_NODE_FLOAT:
    case TL_NODE_COMPLEX: break;
    case TL_NODE_INT: /* the sign goes to the lowest bit, so small negative numbers are short */
        tl_bytes_append_varint(tree, (uint64_t)node.number << 1 ^ (uint64_t)(node.number >> 63));
        break;
    default: tl_bytes_append_varint(tree, (uint64_t)node.number); break;
    }
    if (node.bytes) tl_bytes_append(tree, node.bytes, node.number);
}

static tl_node with_body(tl_cursor *tree, tl_node_tag tag, int64_t size) {
    tl_cursor body = tl_cursor_take(tree, size);
    return (tl_node){tag, body.end - body.at, body.at};
}

TL_ALWAYS_INLINE tl_node read_body(tl_cursor *tree, tl_node_tag tag) {
    switch (tag) {
    case TL_NODE_NONE:
    case TL_NODE_FALSE:
    case TL_NODE_TRUE:
    case TL_NODE_KEY: return (tl_node){.tag = tag};
    case TL_NODE_INT: {
        uint64_t folded = tl_cursor_varint(tree);
        return (tl_node){.tag = tag, .number = (int64_t)(folded >> 1 ^ -(folded & 1))};
    }
    case TL_NODE_FLOAT: return with_body(tree, tag, sizeof(double));
    case TL_NODE_COMPLEX: return with_body(tree, tag, 2 * sizeof(double));
    case TL_NODE_BIG_INT:
    case TL_NODE_STR:
    case TL_NODE_BYTES: return with_body(tree, tag, tl_cursor_size(tree, INT64_MAX));
    case TL_NODE_LIST:
    case TL_NODE_TUPLE:
    case TL_NODE_COUNTER:
    case TL_NODE_ORDERED_DICT:
    case TL_NODE_RECORD:
    case TL_NODE_DICT: /* each member takes at least a byte */
        return (tl_node){.tag = tag, .number = tl_cursor_size(tree, tree->end - tree->at)};
    case TL_NODE_TENSOR: return (tl_node){.tag = tag, .number = tl_cursor_size(tree, INT64_MAX)};
    }
    tl_cursor_fail(tree);
    return (tl_node){.tag = tag};
}

/* The likely tag gets code of its own, with no jump through a table. */
TL_ALWAYS_INLINE tl_node read_node(tl_cursor *tree, tl_node_tag likely) {
    const tl_node_tag tag = tl_cursor_byte(tree);
    return __builtin_expect(tag == likely, 1) ? read_body(tree, likely) : read_body(tree, tag);
}

tl_node tl_node_read(tl_cursor *tree) { return read_body(tree, tl_cursor_byte(tree)); }

TL_ALWAYS_INLINE bool skip(tl_cursor *tree, bool to_first_tensor) {
    for (int64_t pending = 1; pending && !tree->failed; pending--) {
        tl_node node = read_node(tree, TL_NODE_TENSOR);
        if (to_first_tensor && node.tag == TL_NODE_TENSOR) return true;
        if (tl_node_is_container(node))
            pending += tl_node_attributes(node) + node.number * (tl_node_has_keys(node) ? 2 : 1);
        pending += node.tag == TL_NODE_KEY;
    }
    return false;
}

bool tl_tree_skip(tl_cursor *tree, bool to_first_tensor) { return skip(tree, to_first_tensor); }

tl_node tl_tree_enter(tl_cursor *tree) {
    const tl_node node = tl_node_read(tree);
    for (int i = 0; i < tl_node_attributes(node); i++) tl_tree_skip(tree, false);
    return node;
}

bool tl_tree_find(tl_cursor *tree, const char *key, int64_t size) {
    int64_t left = tl_tree_enter(tree).number;
    tl_cursor rest = *tree; /* which can stay in registers */
    for (; left > 0 && !rest.failed; left--) {
        const tl_node name = read_node(&rest, TL_NODE_STR);
        /* Keys tend to share their start, so the end is the quicker way to tell them apart. */
        if (name.tag == TL_NODE_STR && name.number == size &&
            (!size || name.bytes[size - 1] == key[size - 1]) &&
            !memcmp(name.bytes, key, (size_t)size)) {
            *tree = rest;
            return true;
        }
        if (name.tag == TL_NODE_KEY) skip(&rest, false);
        skip(&rest, false);
    }
    return false;
}

static uint32_t version_of(tl_node_tag tag) { return tag > TL_NODE_COUNTER ? 2 : 1; }

uint32_t tl_tree_version(tl_cursor tree) {
    uint32_t version = 1;
    while (version == 1 && tree.at < tree.end)
        version = version_of(read_node(&tree, TL_NODE_TENSOR).tag);
    return version;
}

static bool is_key(tl_node_tag tag) {
    return tag == TL_NODE_STR || tag == TL_NODE_INT || tag == TL_NODE_BIG_INT;
}

typedef struct {
    int64_t members_left; /* with the attributes */
    int bare_left;        /* values that come next with no key before them */
    bool has_keys;
} level;

static const char UNKNOWN_TYPE[] = "has a value of an unknown type";

/* Returns what is wrong with the one value that `tree` should hold, or NULL. */
static const char *find_fault(tl_cursor tree, uint32_t version, int64_t tensors) {
    level outer[TL_MAX_NESTING], here = {1, 0, false};
    int depth = 0;
    while (here.members_left || depth) {
        if (!here.members_left) {
            here = outer[--depth];
            continue;
        }
        here.members_left--;
        if (here.bare_left) {
            here.bare_left--;
        } else if (here.has_keys) {
            const tl_node_tag key = read_node(&tree, TL_NODE_STR).tag;
            if (key == TL_NODE_KEY && version_of(key) <= version)
                here = (level){here.members_left + 1, 1, true}; /* the key, and then its value */
            else if (!is_key(key))
                return "has a dict key that is no str or int";
        }
        const tl_node node = read_node(&tree, TL_NODE_TENSOR);
        if (node.tag > TL_NODE_RECORD) return UNKNOWN_TYPE;
        if (tree.failed) return "ends too soon";
        if (node.tag == TL_NODE_TENSOR && node.number >= tensors)
            return "names a tensor that is not in the file";
        if (!tl_node_is_container(node)) continue;
        if (version_of(node.tag) > version) return UNKNOWN_TYPE;
        if (depth == TL_MAX_NESTING) return "is nested more than 256 deep";
        outer[depth++] = here;
        const int attributes = tl_node_attributes(node);
        here = (level){attributes + node.number, attributes, tl_node_has_keys(node)};
    }
    return tree.at == tree.end ? NULL : "has bytes left over";
}

tl_status tl_tree_check(tl_cursor tree, uint32_t version, int64_t tensors, tl_error *error) {
    const char *fault = find_fault(tree, version, tensors);
    return fault ? tl_fail(error, TL_ERROR_FORMAT, "the index is malformed: its tree %s", fault)
                 : TL_OK;
}
