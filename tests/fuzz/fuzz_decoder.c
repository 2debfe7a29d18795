/*
 * The decoders that build Python objects. An input is tried as plain data, and as a snapshot's graph.
 *
 * A real snapshot can name and call anything, which is why only a confined worker decodes one. Here a name is
 * the index of one of a few harmless objects.
 */
#include "worker/snapshot/graph/decoder.h"

#include "tests/fuzz/sealed.h"
#include "worker/interpreter/interpreter.h"
#include "worker/runtime/plain.h"

/* Stands for the session's memory limit: a count in a snapshot can ask for any amount. */
#define LARGEST_ALLOCATION (1 * MIB)

static const char samples_source[] =
    "import collections, _cellkeep_snapshot\n"
    "class Plain: pass\n"
    "class Slots: __slots__ = ('a', 'b')\n"
    "class Keyed:\n"
    "    def __hash__(self): return hash(self.a)\n"
    "    def __eq__(self, other): return self.a == other.a\n"
    "def assign(target, value=None): target.a = value\n"
    "bases = list, tuple, dict, set, frozenset, int, float, str, bytes, collections.OrderedDict\n"
    "samples = (Plain, Slots, Keyed, assign, lambda *items: items, lambda: bytearray(4), lambda *_: 1 / 0,\n"
    "           _cellkeep_snapshot.defer, *(type('Derived', (base,), {}) for base in bases))\n";

static PyObject *samples;

/* The linker puts these in place of the real ones. The real guard would silence the sanitizers' reports. */
PyObject *__wrap_library_lookup(PyObject *path);
PyObject *__wrap_guard_call(PyObject *callable, PyObject *const *arguments, size_t count);

PyObject *__wrap_guard_call(PyObject *callable, PyObject *const *arguments, size_t count)
{
    return PyObject_Vectorcall(callable, arguments, count, NULL);
}

PyObject *__wrap_library_lookup(PyObject *path)
{
    return PyTuple_GET_SIZE(path) > 0 && PyLong_CheckExact(PyTuple_GET_ITEM(path, 0))
               ? PyObject_GetItem(samples, PyTuple_GET_ITEM(path, 0))
               : PyErr_Format(PyExc_ImportError, "there is no such sample");
}

/* A refusal frees nothing, as the worker then ends. */
int __lsan_is_turned_off(void);

int __lsan_is_turned_off(void)
{
    return 1;
}

/* Python's objects come from malloc, where ASan watches them. */
static void *bounded_realloc(void *context, void *block, size_t size)
{
    (void)context;
    return size <= LARGEST_ALLOCATION ? realloc(block, size > 0 ? size : 1) : NULL;
}

static void *bounded_malloc(void *context, size_t size)
{
    return bounded_realloc(context, NULL, size);
}

static void *bounded_calloc(void *context, size_t count, size_t size)
{
    void *block = bounded_malloc(context, count * size);
    return block != NULL ? memset(block, 0, count * size) : NULL;
}

static void bounded_free(void *context, void *block)
{
    (void)context;
    free(block);
}

static void start_python(void)
{
    PyMemAllocatorEx allocator = {NULL, bounded_malloc, bounded_calloc, bounded_realloc, bounded_free};
    PyMem_SetAllocator(PYMEM_DOMAIN_MEM, &allocator);
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &allocator);
    struct error error;
    struct control_setup setup = {.hash_seed = 1, .warm = true};
    REQUIRE(interpreter_start(&(struct interpreter_config){.setup = &setup}, &error));
    PyObject *names = PyDict_New();
    AUTO_DECREF PyObject *done = PyRun_String(samples_source, Py_file_input, names, names);
    REQUIRE(done != NULL);
    samples = PyDict_GetItemString(names, "samples");
}

static void decode_plain(struct bytes input)
{
    AUTO_BUFFER struct buffer packed = {0};
    struct error error;
    AUTO_DECREF PyObject *value = plain_unpack(input);
    REQUIRE((value == NULL) == (PyErr_Occurred() != NULL));
    if (value != NULL && plain_pack(&packed, value, PLAIN_MAX_SIZE))
        REQUIRE(wire_check(buffer_bytes(&packed), &error));
    PyErr_Clear();
}

/* The table for such an id is harmless, but under the sanitizers it takes a second to make. */
static bool has_distant_id(struct bytes input)
{
    for (struct wire_token token; wire_read_token(&input, &token);) {
        bool is_id = token.type == WIRE_EXT && (token.extension == OP_NAME || token.extension == OP_INTERNED);
        uint64_t id = is_id ? format_get_number(token.payload.data, token.payload.size) : 0;
        if (id > MIB && id <= FORMAT_MAX_ID)
            return true;
    }
    return false;
}

static void decode_graph(struct bytes input)
{
    if (has_distant_id(input))
        return;
    AUTO_SEALED struct sealed sealed = {0};
    sealed_add(&sealed, RECORD_GRAPH, input);
    struct pieces pieces = {sealed_finish(&sealed), SIZE_MAX};
    struct error error = {0};
    AUTO_READER struct reader reader = {.source = sealed_next_piece, .context = &pieces, .error = &error};
    AUTO_LOSSES struct losses losses = {0};
    AUTO_DECREF PyObject *home = PyDict_New();
    struct header header;
    REQUIRE(reader_start(&reader, &header));
    AUTO_DECREF PyObject *doubted = NULL;
    if (decoder_run(&reader, &losses, home, &doubted))
        REQUIRE(!PyErr_Occurred());
    else
        REQUIRE(PyErr_Occurred() || error.message[0] != '\0');
    PyErr_Clear();
    PyDict_Clear(home);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (samples == NULL)
        start_python();
    decode_plain(bytes_of(data, size));
    PyGC_Disable();
    decode_graph(bytes_of(data, size));
    PyGC_Enable();
    PyGC_Collect();
    /* What refusals leave behind would slow each later collection. */
    AUTO_DECREF PyObject *frozen = embed_call("gc", "freeze", "()");
    REQUIRE(frozen != NULL);
    return 0;
}
