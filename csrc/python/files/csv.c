/* The two ends of reading a CSV file: looking at its first rows, and parsing its table. */
#include "python/base/tensor.h"
#include "python/files/source.h"

#include "io/csv.h"
#include "kernels/decimal.h"

static const char *const PROBLEMS[] = {
    [TL_CSV_MISSING] = "missing",
    [TL_CSV_NOT_A_NUMBER] = "not a number",
    [TL_CSV_NOT_WHOLE] = "not whole",
    [TL_CSV_NOT_REAL] = "not real",
    [TL_CSV_OUT_OF_RANGE] = "out of range",
    [TL_CSV_RUNAWAY_QUOTE] = "runaway quote",
    [TL_CSV_TOO_FEW_CELLS] = "too few cells",
    [TL_CSV_TOO_MANY_CELLS] = "too many cells",
    [TL_CSV_DOUBTFUL_ROW] = "doubtful row",
    [TL_CSV_ROW_TOO_LONG] = "row too long",
};

/* An "O&" converter. The parser relies on a delimiter not being part of a number or a row. */
static int convert_delimiter(PyObject *value, char *delimiter) {
    int letter;
    if (!PyArg_Parse(value, "C", &letter)) return false;
    *delimiter = (char)letter;
    if (letter < 128 && !Py_ISALNUM(letter) && !strchr("\"\r\n.+-", letter)) return true;
    PyErr_Format(PyExc_ValueError, "%R cannot be a delimiter", value);
    return false;
}

static bool load_window(PyObject *module, tl_csv_window *window, PyObject *bytes) {
    tl_error error;
    return !tl_csv_window_load(window, &(tl_source){.memory = PyBytes_AS_STRING(bytes)}, 0,
                               PyBytes_GET_SIZE(bytes), &error) ||
           tl_py_raise(PyModule_GetState(module), &error);
}

/* Takes over the reference to `item`, which may be NULL. A failure clears the list. */
static void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *describe_row(const tl_csv_dialect *dialect, const tl_csv_window *window,
                              const char *row, const char *row_end) {
    tl_csv_cursor cursor = {.at = row, .end = row_end};
    char *kinds = PyMem_Malloc((size_t)(row_end - row) + 1);
    if (!kinds) return PyErr_NoMemory();
    Py_ssize_t count = 0;
    int64_t number_bytes = 0;
    for (tl_csv_cell cell; tl_csv_next_cell(dialect, &cursor, &cell);) {
        const tl_csv_kind kind = tl_csv_kind_of(&cell);
        kinds[count++] = (char)kind;
        if (kind != TL_CELL_TEXT && kind != TL_CELL_RUNAWAY) number_bytes += cell.end - cell.start;
    }
    PyObject *description = Py_BuildValue("lly#l", row - window->start, row_end - window->start,
                                          kinds, count, number_bytes);
    PyMem_Free(kinds);
    return description;
}

/* Such a row says nothing about the layout, unless it is the "" of a single column. */
static bool has_only_empty_cells(const tl_csv_dialect *dialect, const char *row, const char *end) {
    tl_csv_cursor cursor = {.at = row, .end = end};
    tl_csv_cell cell = {0};
    int64_t count = 0;
    for (; tl_csv_next_cell(dialect, &cursor, &cell); count++)
        if (cell.start < cell.end) return false;
    return !(count == 1 && cell.quoted);
}

static PyObject *csv_rows(PyObject *module, PyObject *args) {
    PyObject *bytes;
    tl_csv_dialect dialect = {.has_labels = true}; /* not known yet, so #1 may start a row */
    int is_whole;
    Py_ssize_t max_rows;
    tl_csv_window window = {0};
    if (!PyArg_ParseTuple(args, "SO&pn", &bytes, convert_delimiter, &dialect.delimiter, &is_whole,
                          &max_rows) ||
        !load_window(module, &window, bytes))
        return NULL;
    tl_decimal_init();
    PyObject *rows = PyList_New(0);
    for (const char *row = window.start;
         rows && row < window.end && PyList_GET_SIZE(rows) < max_rows;) {
        const char *row_end = tl_csv_row_at(&dialect, row, window.end).end;
        if ((row_end < window.end || is_whole) && !has_only_empty_cells(&dialect, row, row_end))
            append(&rows, describe_row(&dialect, &window, row, row_end));
        row = row_end + 1;
    }
    tl_block_free(&window.block);
    return rows;
}

static PyObject *csv_cells(PyObject *module, PyObject *args) {
    PyObject *bytes;
    tl_csv_dialect dialect = {0};
    tl_csv_window window = {0};
    if (!PyArg_ParseTuple(args, "SO&", &bytes, convert_delimiter, &dialect.delimiter) ||
        !load_window(module, &window, bytes))
        return NULL;
    PyObject *cells = PyList_New(0);
    tl_csv_cursor cursor = {.at = window.start, .end = window.end};
    for (tl_csv_cell cell; cells && tl_csv_next_cell(&dialect, &cursor, &cell);)
        append(&cells, PyBytes_FromStringAndSize(cell.start, cell.end - cell.start));
    tl_block_free(&window.block);
    return cells;
}

static PyObject *csv_is_skipped(PyObject *module, PyObject *args) {
    PyObject *bytes;
    tl_csv_dialect dialect = {0};
    int has_labels;
    tl_csv_window window = {0};
    if (!PyArg_ParseTuple(args, "SO&lp", &bytes, convert_delimiter, &dialect.delimiter,
                          &dialect.width, &has_labels) ||
        !load_window(module, &window, bytes))
        return NULL;
    dialect.has_labels = has_labels;
    tl_decimal_init();
    const tl_csv_row row = tl_csv_row_at(&dialect, window.start, window.end);
    tl_block_free(&window.block);
    return PyBool_FromLong(row.kind == TL_ROW_SKIPPED);
}

/* Returns memory for PyMem_Free. */
static int64_t *convert_columns(PyObject *numbers, tl_csv_table *table) {
    if (!PyTuple_Check(numbers)) return tl_py_fail(PyExc_TypeError, "columns come as a tuple");
    table->column_count = PyTuple_GET_SIZE(numbers);
    int64_t *columns = PyMem_New(int64_t, (size_t)table->column_count);
    if (!columns) PyErr_NoMemory();
    for (int64_t i = 0; columns && i < table->column_count; i++) {
        columns[i] = PyLong_AsLong(PyTuple_GET_ITEM(numbers, i));
        if (columns[i] >= table->span.first && columns[i] < table->span.end) continue;
        PyMem_Free(columns);
        return tl_py_fail(PyExc_ValueError, "there is no such column");
    }
    return columns;
}

static bool convert_missing(PyObject *number, tl_dtype dtype, tl_number *value) {
    if (tl_csv_is_real(dtype))
        value->real = PyFloat_AsDouble(number);
    else
        value->integer = (int64_t)PyLong_AsUnsignedLongLongMask(number);
    return !PyErr_Occurred();
}

static PyObject *raise_or_report(tl_py_state *state, const tl_csv_fault *fault,
                                 const tl_error *error) {
    if (!fault->problem) return tl_py_raise(state, error);
    return Py_BuildValue("sllll", PROBLEMS[fault->problem], fault->row_start, fault->start,
                         fault->end, fault->column);
}

static PyObject *read_table(tl_py_state *state, tl_csv_reader *reader, const tl_py_source *text) {
    tl_py_access access;
    tl_error error;
    if (!tl_py_access_begin(&access, text, false)) return NULL;
    tl_status status = tl_csv_count(reader, &access.source, &access.unlocked.interrupt, &error);
    tl_py_access_end(&access);
    if (status) return raise_or_report(state, &reader->fault, &error);

    const bool can_be_full = tl_csv_can_be_full(reader);
    const int64_t shape[] = {can_be_full ? reader->rows : 0, tl_csv_width(&reader->table)};
    tl_tensor *tensor = tl_py_new(state, reader->table.dtype, 2, shape, false);
    PyObject *result = NULL;
    if (tensor && tl_py_access_begin(&access, text, false)) {
        status = tl_csv_parse(reader, &access.source, can_be_full ? tensor->storage->data : NULL,
                              &access.unlocked.interrupt, &error);
        tl_py_access_end(&access);
        result = status ? raise_or_report(state, &reader->fault, &error)
                        : Py_BuildValue("Oll", tensor, reader->filled.first, reader->filled.end);
    }
    Py_XDECREF(tensor);
    return result;
}

static PyObject *csv_read(PyObject *module, PyObject *args, PyObject *keywords) {
    static char *names[] = {"source", "is_whole", "delimiter", "decimal",  "dtype",      "span",
                            "room",   "columns",  "missing",   "max_rows", "has_labels", NULL};
    tl_csv_reader reader = {.table = {.dtype = TL_FLOAT64, .chunk_size = TL_CSV_CHUNK}};
    tl_csv_table *table = &reader.table;
    PyObject *source, *dtype, *numbers, *missing;
    int is_whole, has_labels;
    const char *decimal;
    tl_number missing_value;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OpO&zO(ll)lOOlp", names, &source, &is_whole,
                                     convert_delimiter, &table->dialect.delimiter, &decimal, &dtype,
                                     &table->span.first, &table->span.end, &table->room, &numbers,
                                     &missing, &table->max_rows, &has_labels) ||
        !tl_py_dtype_argument(dtype, &table->dtype) ||
        (missing != Py_None && !convert_missing(missing, table->dtype, &missing_value)))
        return NULL;
    if (table->span.first < 0 || table->span.first >= table->span.end ||
        table->span.end > TL_CSV_MAX_ROW + 1)
        return tl_py_fail(PyExc_ValueError, "bad range of cells");
    int64_t *columns = numbers == Py_None ? NULL : convert_columns(numbers, table);
    if (numbers != Py_None && !columns) return NULL;

    table->dialect.decimal = !decimal ? TL_NO_MARK : *decimal == ',' ? ',' : '.';
    table->dialect.width = table->span.end;
    table->dialect.has_labels = has_labels;
    table->is_whole = is_whole;
    table->columns = columns;
    table->missing = missing == Py_None ? NULL : &missing_value;
    tl_py_source text = {0};
    PyObject *result = NULL;
    if (tl_py_source_of(source, &text)) {
        table->size = text.size;
        result = read_table(PyModule_GetState(module), &reader, &text);
    }
    Py_XDECREF(text.data);
    tl_csv_free(&reader);
    PyMem_Free(columns);
    return result;
}

static bool init(PyObject *module, tl_py_state *state) {
    return PyModule_AddIntConstant(module, "CSV_MAX_ROW", TL_CSV_MAX_ROW) == 0;
}

static PyMethodDef functions[] = {
    {"csv_rows", csv_rows, METH_VARARGS,
     "csv_rows(text, delimiter, is_whole, max_rows, /)\n--\n\nFor each line that holds anything: "
     "its "
     "start, its end, a letter for the kind of each cell, and how many bytes are not text."},
    {"csv_cells", csv_cells, METH_VARARGS,
     "csv_cells(row, delimiter, /)\n--\n\nThe cells of a row, without their outer quotes."},
    {"csv_is_skipped", csv_is_skipped, METH_VARARGS,
     "csv_is_skipped(line, delimiter, width, has_labels, /)\n--\n\nWhether csv_read takes the line "
     "for a blank one or a comment."},
    {"csv_read", TL_PY_CAST(csv_read), METH_VARARGS | METH_KEYWORDS,
     "csv_read(source, is_whole, delimiter, decimal, dtype, span, room, columns, missing, "
     "max_rows, has_labels)\n--\n\nThe tensor and the span of cells that hold anything; or, for a "
     "bad row, the "
     "problem, the row's start, the culprit's start and end, and its column."},
    {0},
};

const tl_py_family tl_py_csv_family = {.functions = functions, .init = init};
