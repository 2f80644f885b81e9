/* Builds the module tensorlib._core from the families that the other files define. */
#define TL_PY_DEFINE_NUMPY_API
#include "core/runtime.h"
#include "python/base/tensor.h"
#include "python/math/ufuncs.h"

/* One entry for each file that adds to the module, in the order in which they start. */
/* clang-format off */
#define EACH_FAMILY(X) \
    X(errors) X(settings) X(dtypes) X(tensor) X(copying) X(ufuncs) \
    X(properties) X(views) X(reshape) X(indexing) X(take) X(join) X(shuffle) \
    X(copies) X(resize) X(create) X(convert) X(ndarray) X(buffer) X(dlpack) X(pickle) X(values) \
    X(dlpack_table) X(shared) X(mapping) \
    X(out) X(hooks) X(elementwise) X(operators) X(reductions) \
    X(descriptor) X(tensor_info) X(plan) X(table) X(pieces) X(tree_decode) X(index) X(builder) \
    X(opcodes) X(csv) \
    X(ragged) X(int_rows) X(arrow)
/* clang-format on */

#define DECLARE_FAMILY(name) extern const tl_py_family tl_py_##name##_family;
#define LIST_FAMILY(name) &tl_py_##name##_family,
EACH_FAMILY(DECLARE_FAMILY)
static const tl_py_family *const FAMILIES[] = {EACH_FAMILY(LIST_FAMILY)};

enum {
    FAMILY_COUNT = sizeof FAMILIES / sizeof(tl_py_family *),
    MAX_MEMBERS = 256,
    REFERENCE_COUNT = offsetof(tl_py_state, dispatches) / sizeof(PyObject *)
};

static bool add_tensor_type(PyObject *module, tl_py_state *state) {
    /* The type points into these two for as long as it lives. */
    static PyMethodDef methods[MAX_MEMBERS];
    static PyGetSetDef properties[MAX_MEMBERS];
    PyType_Slot slots[MAX_MEMBERS] = {{Py_tp_methods, methods}, {Py_tp_getset, properties}};
    int method_count = 0, property_count = 0, slot_count = 2;
    for (int i = 0; i < FAMILY_COUNT; i++) {
        for (const PyMethodDef *m = FAMILIES[i]->methods; m && m->ml_name; m++)
            methods[method_count++] = *m;
        for (const PyGetSetDef *p = FAMILIES[i]->properties; p && p->name; p++)
            properties[property_count++] = *p;
        for (const PyType_Slot *s = FAMILIES[i]->slots; s && s->slot; s++) slots[slot_count++] = *s;
    }
    PyType_Spec spec = {.name = "tensorlib.Tensor", .basicsize = sizeof(tl_tensor), .slots = slots};
    return tl_py_add_type(module, &spec, &state->tensor_type);
}

static int module_exec(PyObject *module) {
    tl_py_state *state = PyModule_GetState(module);
    if (PyArray_ImportNumPyAPI() < 0 || PyUFunc_ImportUFuncAPI() < 0) return -1;
    tl_error error;
    if (tl_runtime_init(&error)) {
        tl_py_raise(state, &error);
        return -1;
    }
    state->numpy = PyImport_ImportModule("numpy");
    if (!state->numpy || !add_tensor_type(module, state)) return -1;
    for (int i = 0; i < FAMILY_COUNT; i++) {
        const tl_py_family *family = FAMILIES[i];
        if (family->functions && PyModule_AddFunctions(module, family->functions) < 0) return -1;
        if (family->init && !family->init(module, state)) return -1;
    }
    return 0;
}

static int module_traverse(PyObject *module, visitproc visit, void *arg) {
    PyObject **references = PyModule_GetState(module);
    for (int i = 0; i < REFERENCE_COUNT; i++) Py_VISIT(references[i]);
    return 0;
}

static int module_clear(PyObject *module) {
    PyObject **references = PyModule_GetState(module);
    for (int i = 0; i < REFERENCE_COUNT; i++) Py_CLEAR(references[i]);
    return 0;
}

static void module_free(void *module) {
    module_clear(module);
    tl_py_free_dispatches(PyModule_GetState(module));
}

static PyModuleDef_Slot module_slots[] = {
    {Py_mod_exec, module_exec},
#ifdef Py_mod_multiple_interpreters
    {Py_mod_multiple_interpreters, Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED},
#endif
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_USED},
#endif
    {0},
};

static PyModuleDef module_definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tensorlib._core",
    .m_doc = "The compiled part of tensorlib. Use it through the tensorlib package.",
    .m_size = sizeof(tl_py_state),
    .m_slots = module_slots,
    .m_traverse = module_traverse,
    .m_clear = module_clear,
    .m_free = module_free,
};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&module_definition); }
