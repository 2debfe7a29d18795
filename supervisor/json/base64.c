#include "supervisor/json/base64.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct buffer *out, struct bytes data)
{
    uint8_t *room = buffer_reserve(out, (data.size + 2) / 3 * 4);
    if (room == NULL)
        return;
    for (size_t at = 0; at < data.size; at += 3) {
        size_t left = data.size - at;
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (i < left ? data.data[at + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            *room++ = (uint8_t)(i <= left ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    out->size = (size_t)(room - out->data);
}

bool base64_decode(struct buffer *out, struct bytes text)
{
    uint8_t values[256] = {0}; /* one more than each digit's value */
    for (uint8_t i = 0; i < 64; i++)
        values[(uint8_t)alphabet[i]] = i + 1;

    uint32_t bits = 0;
    unsigned bit_count = 0;
    unsigned padding = 0;
    for (size_t at = 0; at < text.size; at++) {
        uint8_t digit = text.data[at];
        if (digit == '\n' || digit == '\r')
            continue;
        if (digit == '=' && ++padding <= bit_count / 2)
            continue;
        if (values[digit] == 0 || padding > 0)
            return false;
        bits = bits << 6 | (values[digit] - 1U);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            buffer_append(out, &(uint8_t){(uint8_t)(bits >> bit_count)}, 1);
        }
    }
    return bit_count < 6;
}
