/*
 * http-parser does the parsing. It lets through some forms that a proxy could read differently, such as a
 * CR in the middle of a line, so it is given whole lines, and each is checked first.
 */
#include "supervisor/api/http/reader.h"

#include <ctype.h>
#include <strings.h>
#include <zlib.h>

#include "policy/protocol/wire.h"

#define MAX_HEAD_SIZE (16 * KIB)

static const char *const header_names[HEADER_COUNT] = {
    [HEADER_HOST] = "Host",
    [HEADER_AUTHORIZATION] = "Authorization",
    [HEADER_IDEMPOTENCY_KEY] = "Idempotency-Key",
    [HEADER_CONTENT_LENGTH] = "Content-Length",
    [HEADER_TRANSFER_ENCODING] = "Transfer-Encoding",
    [HEADER_CONTENT_TYPE] = "Content-Type",
    [HEADER_EXPECT] = "Expect",
    [HEADER_ORIGIN] = "Origin",
    [HEADER_SEC_FETCH_SITE] = "Sec-Fetch-Site",
};

#define refuse(reader, status, code, ...) \
    ((reader)->refusal = (status), error_set((reader)->error, code, __VA_ARGS__))
#define malformed(reader, ...) refuse(reader, 400, ERROR_BAD_MESSAGE, __VA_ARGS__)

static bool out_of_memory(struct http_reader *reader)
{
    reader->refusal = 500;
    return error_no_memory(reader->error);
}

static bool keep(struct http_reader *reader, char **field, const char *text, size_t size)
{
    return (*field = strndup(text, size)) != NULL || out_of_memory(reader);
}

/* The parser's callbacks return 0 to go on. */
static int verdict(bool accepted)
{
    return accepted ? 0 : -1;
}

static int on_url(http_parser *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    struct http_request *request = &reader->request;
    struct http_parser_url url = {0};
    if (http_parser_parse_url(at, size, false, &url) != 0)
        return verdict(malformed(reader, "the request's target is not a URL"));
    return verdict(
        keep(reader, &request->path, at + url.field_data[UF_PATH].off, url.field_data[UF_PATH].len) &&
        keep(reader, &request->query, at + url.field_data[UF_QUERY].off, url.field_data[UF_QUERY].len));
}

static int on_header_name(http_parser *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    const char *coding = header_names[HEADER_TRANSFER_ENCODING];
    /* http_parser takes any name that begins so for that header, and a proxy in front of us would not. */
    if (size > strlen(coding) && strncasecmp(at, coding, strlen(coding)) == 0 &&
        memchr(at, ' ', size) == NULL)
        return verdict(malformed(reader, "no other header's name can begin with %s", coding));
    reader->header = HEADER_COUNT;
    /* What comes after the head is a trailer, and is ignored. */
    for (enum http_header header = 0; header < HEADER_COUNT && !reader->has_head; header++)
        if (size == strlen(header_names[header]) && strncasecmp(at, header_names[header], size) == 0)
            reader->header = header;
    return verdict(memchr(at, ' ', size) == NULL ||
                   malformed(reader, "a header's name cannot hold white space"));
}

static int on_header_value(http_parser *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    if (reader->header == HEADER_COUNT)
        return 0;
    char **value = &reader->request.headers[reader->header];
    if (*value != NULL)
        return verdict(reader->header > HEADER_TRANSFER_ENCODING ||
                       malformed(reader, "the header %s is given twice", header_names[reader->header]));
    return verdict(keep(reader, value, at, size));
}

static int on_head(http_parser *parser)
{
    struct http_reader *reader = parser->data;
    struct http_request *request = &reader->request;
    const char *encoding = request->headers[HEADER_TRANSFER_ENCODING];
    const char *expectation = request->headers[HEADER_EXPECT];
    bool has_length = request->headers[HEADER_CONTENT_LENGTH] != NULL;
    reader->has_head = true;
    reader->lines_size = 0;
    reader->data_left = has_length ? parser->content_length : 0;
    request->is_version_1_0 = parser->http_minor == 0;
    request->keeps_alive = http_should_keep_alive(parser) != 0 && !reader->has_bare_line;
    request->expects_continue = expectation != NULL && expectation[0] != '\0' && !request->is_version_1_0;
    if (parser->http_major != 1)
        return verdict(malformed(reader, "this server speaks only HTTP/1.1 and HTTP/1.0"));
    if (encoding != NULL && (has_length || request->is_version_1_0 || strcasecmp(encoding, "chunked") != 0 ||
                             (parser->flags & F_CHUNKED) == 0))
        return verdict(malformed(
            reader, "give a body either one Content-Length or, in HTTP/1.1, 'Transfer-Encoding: chunked'"));
    return verdict(!request->expects_continue || strcasecmp(expectation, "100-continue") == 0 ||
                   refuse(reader, 417, ERROR_BAD_MESSAGE, "the only Expect that is known is 100-continue"));
}

static int on_chunk_size(http_parser *parser)
{
    ((struct http_reader *)parser->data)->data_left = parser->content_length;
    return 0;
}

static int on_body(http_parser *parser, const char *at, size_t size)
{
    struct http_reader *reader = parser->data;
    reader->request.body_size += size;
    if (reader->keeps_checksum)
        reader->request.body_checksum =
            (uint32_t)crc32(reader->request.body_checksum, (const Bytef *)at, (uInt)size);
    if (reader->keeps_body)
        buffer_append(&reader->request.body, at, size);
    return verdict(!reader->request.body.failed || out_of_memory(reader));
}

static int on_complete(http_parser *parser)
{
    ((struct http_reader *)parser->data)->is_complete = true;
    return 0;
}

static bool parse(struct http_reader *reader, struct bytes text)
{
    static const http_parser_settings settings = {
        .on_url = on_url,
        .on_header_field = on_header_name,
        .on_header_value = on_header_value,
        .on_headers_complete = on_head,
        .on_chunk_header = on_chunk_size,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };
    http_parser_execute(&reader->parser, &settings, (const char *)text.data, text.size);
    enum http_errno fault = HTTP_PARSER_ERRNO(&reader->parser);
    return reader->refusal == 0 && (fault == HPE_OK || malformed(reader, "the request is not HTTP: %s",
                                                                 http_errno_description(fault)));
}

/* The parser knows only a fixed list of verbs. It is always shown GET, so that any other can get its 405. */
static bool parse_request_line(struct http_reader *reader, struct bytes line)
{
    const char *text = (const char *)line.data;
    size_t size = 0;
    while (isalnum(line.data[size]) || strchr("!#$%&'*+-.^_`|~", text[size]) != NULL)
        size++;
    if (text[size] != ' ')
        return malformed(reader, "a request starts with a line such as 'GET /healthz HTTP/1.1'");
    http_parser_init(&reader->parser, HTTP_REQUEST);
    reader->parser.data = reader;
    bytes_skip(&line, size);
    return keep(reader, &reader->request.verb, text, size) && parse(reader, bytes_of_string("GET")) &&
           parse(reader, line);
}

/* `line` ends with LF. */
static bool parse_line(struct http_reader *reader, struct bytes line)
{
    size_t size = 0;
    while (!iscntrl(line.data[size]) || line.data[size] == '\t')
        size++;
    /* People leave out the CR when they type a head. A proxy may have read that differently, so it is the
     * connection's last request. */
    bool is_bare = size + 1 == line.size && !reader->has_head;
    reader->has_bare_line |= is_bare;
    if (!is_bare && (size + 2 != line.size || line.data[size] != '\r'))
        return malformed(reader, "a line must end with CRLF, and hold no other control character");
    if (isblank(line.data[0]))
        return malformed(reader, "a line cannot start with white space");
    if (reader->follows_data && size > 0)
        return malformed(reader, "a chunk is longer than its size says");
    reader->follows_data = false;
    reader->lines_size += line.size;

    /* White space at the end of a line means nothing, but the parser refuses some of it. */
    char trimmed[MAX_HEAD_SIZE + 2];
    while (size > 0 && isblank(line.data[size - 1]))
        size--;
    memcpy(mempcpy(trimmed, line.data, size), "\r\n", sizeof "\r\n");
    if (reader->request.verb != NULL)
        return parse(reader, bytes_of(trimmed, size + 2));
    return size == 0 || parse_request_line(reader, bytes_of(trimmed, size + 2));
}

/* Each of these two is false if more input is needed, or after a refusal. */
static bool take_line(struct http_reader *reader, struct bytes *input)
{
    size_t room = MAX_HEAD_SIZE - reader->lines_size;
    struct bytes line = bytes_head(*input, room);
    const uint8_t *end = line.size > 0 ? memchr(line.data, '\n', line.size) : NULL;
    if (end == NULL)
        return input->size > room &&
               refuse(reader, reader->has_head ? 413 : 431, ERROR_TOO_LARGE, "%s is longer than %d KiB",
                      reader->has_head ? "a chunk's size line or the trailer" : "the request's head",
                      (int)(MAX_HEAD_SIZE / KIB));
    line.size = (size_t)(end - line.data) + 1;
    bytes_skip(input, line.size);
    return parse_line(reader, line);
}

static bool take_data(struct http_reader *reader, struct bytes *input)
{
    if (!reader->is_unbounded && reader->data_left > WIRE_MAX_SIZE - reader->request.body_size)
        return refuse(reader, 413, ERROR_TOO_LARGE, "the body is larger than the limit of %d MiB",
                      (int)(WIRE_MAX_SIZE / MIB));
    struct bytes data = bytes_head(*input, reader->data_left);
    bytes_skip(input, data.size);
    reader->data_left -= data.size;
    reader->lines_size = 0;
    reader->follows_data = true;
    return data.size > 0 && parse(reader, data);
}

enum http_found http_reader_next(struct http_reader *reader, struct bytes *input, struct error *error)
{
    bool had_head = reader->has_head;
    reader->error = error;
    while (!reader->is_complete) {
        if (!(reader->data_left > 0 ? take_data(reader, input) : take_line(reader, input)))
            return reader->refusal != 0 ? HTTP_FOUND_REFUSAL : HTTP_FOUND_NOTHING;
        if (reader->has_head && !had_head)
            return HTTP_FOUND_HEAD;
    }
    return HTTP_FOUND_REQUEST;
}

void http_reader_clear(struct http_reader *reader)
{
    struct http_request *request = &reader->request;
    free(request->verb);
    free(request->path);
    free(request->query);
    for (size_t i = 0; i < HEADER_COUNT; i++)
        free(request->headers[i]);
    buffer_free(&request->body);
    *reader = (struct http_reader){0};
}
