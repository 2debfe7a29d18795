#include "worker/snapshot/graph/big_int.h"

#define PIECE_SIZE (512 * KIB)

/* Its magnitude, lowest digit first. */
static digit *digits_of(PyObject *number)
{
#if PY_VERSION_HEX >= 0x030c0000
    return ((PyLongObject *)number)->long_value.ob_digit;
#else
    return ((PyLongObject *)number)->ob_digit;
#endif
}

static bool is_negative(PyObject *number)
{
#if PY_VERSION_HEX >= 0x030c0000
    return (((PyLongObject *)number)->long_value.lv_tag & _PyLong_SIGN_MASK) == 2;
#else
    return Py_SIZE(number) < 0;
#endif
}

static void set_size(PyObject *number, size_t count, bool negative)
{
#if PY_VERSION_HEX >= 0x030c0000
    ((PyLongObject *)number)->long_value.lv_tag = count << _PyLong_NON_SIZE_BITS | (negative ? 2 : 0);
#else
    Py_SET_SIZE(number, negative ? -(Py_ssize_t)count : (Py_ssize_t)count);
#endif
}

struct complement {
    const digit *digits;
    size_t count;
    size_t lowest; /* the first digit that is not zero; SIZE_MAX if the number is not negative */
};

/* Negating leaves the low zeros, negates the first other digit, and inverts the rest. */
static uint64_t complement_digit(const struct complement *number, size_t index)
{
    digit value = index < number->count ? number->digits[index] : 0;
    return (index < number->lowest ? value : (digit)(~value + (index == number->lowest))) & PyLong_MASK;
}

static uint8_t complement_byte(const struct complement *number, size_t position)
{
    size_t index = 8 * position / PyLong_SHIFT;
    uint64_t pair = complement_digit(number, index) | complement_digit(number, index + 1) << PyLong_SHIFT;
    return (uint8_t)(pair >> 8 * position % PyLong_SHIFT);
}

bool big_int_put(struct writer *writer, PyObject *number)
{
    size_t bits = (size_t)_PyLong_NumBits(number);
    struct complement complement = {digits_of(number), (bits + PyLong_SHIFT - 1) / PyLong_SHIFT, SIZE_MAX};
    if (is_negative(number))
        for (complement.lowest = 0; complement.digits[complement.lowest] == 0;)
            complement.lowest++;
    size_t left = bits / 8 + 1;
    AUTO_FREE uint8_t *piece = malloc(left < PIECE_SIZE ? left : PIECE_SIZE);
    if (piece == NULL)
        return PyErr_NoMemory() != NULL;
    writer_put_marker(writer, OP_BIG_INT, left);
    while (left > 0) {
        size_t size = 0;
        while (left > 0 && size < PIECE_SIZE)
            piece[size++] = complement_byte(&complement, --left);
        writer_put_bins(writer, bytes_of(piece, size));
    }
    return true;
}

static void negate(digit *digits, size_t count)
{
    digit carry = 1;
    for (size_t i = 0; i < count; i++) {
        carry += ~digits[i] & PyLong_MASK;
        digits[i] = carry & PyLong_MASK;
        carry >>= PyLong_SHIFT;
    }
}

/* Fills `count` digits, from the top, whose spare bits repeat the sign. */
static bool read_digits(struct reader *reader, uint64_t size, digit *digits, size_t count, bool *negative)
{
    unsigned held = (unsigned)(count * PyLong_SHIFT - 8 * size);
    uint64_t bits = 0;
    for (uint64_t missing = size; missing > 0;) {
        bool is_first = missing == size;
        struct bytes data;
        if (!reader_bin(reader, &missing, &data))
            return false;
        if (is_first && data.size > 0 && (*negative = data.data[0] > INT8_MAX))
            bits = UINT64_MAX;
        for (size_t i = 0; i < data.size; i++) {
            bits = bits << 8 | data.data[i];
            if ((held += 8) >= PyLong_SHIFT)
                digits[--count] = bits >> (held -= PyLong_SHIFT) & PyLong_MASK;
        }
    }
    return true;
}

PyObject *big_int_read(struct reader *reader, uint64_t size)
{
    if (size > PY_SSIZE_T_MAX / 8)
        return PyErr_NoMemory();
    size_t count = (8 * size + PyLong_SHIFT - 1) / PyLong_SHIFT;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    AUTO_DECREF PyObject *number = (PyObject *)_PyLong_New((Py_ssize_t)count);
#pragma GCC diagnostic pop
    bool negative = false;
    if (number == NULL || !read_digits(reader, size, digits_of(number), count, &negative))
        return NULL;
    digit *digits = digits_of(number);
    if (negative)
        negate(digits, count);
    while (count > 0 && digits[count - 1] == 0)
        count--;
    /* No save writes one so small this way, but CPython has only one object for some of them. */
    if (count <= 1)
        return PyLong_FromLong(count == 0 ? 0 : negative ? -(long)digits[0] : (long)digits[0]);
    set_size(number, count, negative);
    return Py_NewRef(number);
}
