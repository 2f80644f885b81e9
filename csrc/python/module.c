/* Builds the module tensorlib._core from the families that the other files define. */
#define TL_PY_DEFINE_NUMPY_API
#include "core/runtime.h"
#include "python/base/entry.h"
#include "python/base/tensor.h"
#include "python/math/ufuncs.h"

/* One entry for each file that adds to the module, in the order in which they start. */
/* clang-format off */
#define EACH_FAMILY(X) \
    X(errors) X(settings) X(dtypes) X(tensor) X(copying) X(ufuncs) \
    X(properties) X(views) X(reshape) X(indexing) X(take) X(join) X(moves) X(shuffle) \
    X(copies) X(resize) X(create) X(convert) X(ndarray) X(buffer) X(dlpack) X(pickle) X(values) \
    X(dlpack_table) X(shared) X(mapping) \
    X(out) X(hooks) X(elementwise) X(operators) X(reductions) \
    X(formulas) X(scans) \
    X(descriptor) X(tensor_info) X(plan) X(table) X(pieces) X(tree_decode) X(index) X(builder) \
    X(opcodes) X(csv) X(random) \
    X(masks) X(places) X(sorting) \
    X(ragged) X(int_rows) X(arrow) \
    X(ranges) X(split) X(bridge) X(products) X(promotion) X(protocols)
/* clang-format on */

#define DECLARE_FAMILY(name) extern const tl_py_family tl_py_##name##_family;
#define LIST_FAMILY(name) &tl_py_##name##_family,
EACH_FAMILY(DECLARE_FAMILY)
static const tl_py_family *const FAMILIES[] = {EACH_FAMILY(LIST_FAMILY)};

enum {
    FAMILY_COUNT = sizeof FAMILIES / sizeof(tl_py_family *),
    REFERENCE_COUNT = offsetof(tl_py_state, dispatches) / sizeof(PyObject *)
};

static bool add_tensor_type(PyObject *module, tl_py_state *state) {
    /* The type points into these two for as long as it lives. */
    static PyMethodDef methods[TL_MAX_MEMBERS];
    static PyGetSetDef properties[TL_MAX_MEMBERS];
    PyType_Slot slots[TL_MAX_MEMBERS] = {{Py_tp_methods, methods}, {Py_tp_getset, properties}};
    int method_count = 0, property_count = 0, slot_count = 2;
    for (int i = 0; i < FAMILY_COUNT; i++) {
        for (const PyMethodDef *m = FAMILIES[i]->methods; m && m->ml_name; m++, method_count++)
            methods[method_count] = tl_py_enter_method(m, method_count);
        for (const PyGetSetDef *p = FAMILIES[i]->properties; p && p->name; p++)
            properties[property_count++] = tl_py_enter_property(p);
        for (const PyType_Slot *s = FAMILIES[i]->slots; s && s->slot; s++) slots[slot_count++] = *s;
    }
    PyType_Spec spec = {.name = "tensorlib.Tensor", .basicsize = sizeof(tl_tensor), .slots = slots};
    return tl_py_add_type(module, &spec, &state->tensor_type);
}

/* Without the GIL, threads would take turns at the reference count of a namespace, and at those of
 * our types and functions. A count past 32 bits makes an object immortal there. */
static PyObject *make_immortal(PyObject *module, PyObject *namespace) {
    if (!TL_FREE_THREADED) Py_RETURN_NONE;
    const Py_ssize_t immortal = (Py_ssize_t)UINT32_MAX + 1;
    PyObject *value;
    for (Py_ssize_t at = 0; PyDict_Next(PyModule_GetDict(module), &at, NULL, &value);)
        if (PyType_Check(value) || PyCFunction_Check(value)) Py_SET_REFCNT(value, immortal);
    Py_SET_REFCNT(namespace, immortal);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"make_immortal", make_immortal, METH_O,
     "make_immortal(namespace, /)\n--\n\nWithout the GIL, stop counting references to the "
     "package's namespace, types and functions. Called once, on import."},
    {0},
};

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
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef module_definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tensorlib._core",
    .m_doc = "The compiled part of tensorlib. Use it through the tensorlib package.",
    .m_size = sizeof(tl_py_state),
    .m_methods = functions,
    .m_slots = module_slots,
    .m_traverse = module_traverse,
    .m_clear = module_clear,
    .m_free = module_free,
};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&module_definition); }
