#include "supervisor/cli/grade/suite_report.h"

#include <inttypes.h>

#include "supervisor/cli/grade/junit.h"
#include "supervisor/cli/print.h"
#include "supervisor/cli/target.h"

struct totals {
    uint64_t tests, passed, skipped;
    double seconds;
};

static enum verdict_kind kind_of(struct bytes test)
{
    enum verdict_kind kind;
    return verdict_kind_named(wire_text(wire_get(test, "kind")), &kind) ? kind : VERDICT_BAD_REPLY;
}

static struct totals totals_of(struct wire_items tests)
{
    struct totals totals = {.tests = tests.left};
    for (struct bytes test; wire_next(&tests, &test);) {
        totals.passed += kind_of(test) == VERDICT_PASSED;
        totals.skipped += kind_of(test) == VERDICT_SKIPPED;
        totals.seconds += wire_number(wire_get(test, "seconds"), 0);
    }
    return totals;
}

static struct bytes take_line(struct bytes *text)
{
    const uint8_t *end = memchr(text->data, '\n', text->size);
    struct bytes line = bytes_head(*text, end != NULL ? (size_t)(end - text->data) : text->size);
    bytes_skip(text, line.size + (end != NULL));
    return line;
}

/* Indented, so that no message can pass for a line of ours, or for a command to a CI runner's log. */
static void put_message(struct buffer *out, struct bytes message)
{
    while (message.size > 0) {
        buffer_printf(out, "  | ");
        print_escape(out, take_line(&message));
        buffer_printf(out, "\n");
    }
}

static void put_text(struct buffer *out, struct bytes result)
{
    struct wire_items tests = wire_items_of(wire_get(result, "tests"));
    struct totals totals = totals_of(tests);
    struct bytes last = BYTES_NONE;
    for (struct bytes test; wire_next(&tests, &test);) {
        enum verdict_kind kind = kind_of(test);
        struct bytes message = wire_text(wire_get(test, "message"));
        if (kind == VERDICT_PASSED)
            continue;
        buffer_printf(out, kind == VERDICT_SKIPPED ? "SKIPPED " : "FAILED ");
        print_escape(out, wire_text(wire_get(test, "name")));
        if (kind != VERDICT_SKIPPED)
            buffer_printf(out, " (%s)", verdict_kind_name(kind));
        buffer_printf(out, "\n");
        /* A solution that does not load fails every test with one text. */
        put_message(out,
                    message.size > 200 && bytes_equal(message, last) ? bytes_of_string("the same") : message);
        last = message;
    }
    buffer_printf(out, "%" PRIu64 " passed, %" PRIu64 " failed, %" PRIu64 " skipped; score %.4f\n",
                  totals.passed, totals.tests - totals.passed - totals.skipped, totals.skipped,
                  wire_number(wire_get(result, "score"), 0));
}

bool suite_print(struct invocation *invocation, struct bytes result, struct error *error)
{
    static const char *const names[] = {"passed", "score", "tests"};
    AUTO_BUFFER struct buffer out = {0};
    if (!invocation->json) {
        put_text(&out, result);
        return print_buffer(STDOUT_FILENO, &out, error);
    }
    struct wire_map map = wire_begin_map(&out);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        wire_add_value(&map, names[i], wire_get(result, names[i]));
    return out.failed ? error_no_memory(error) : print_json(invocation, buffer_bytes(&out), error);
}

/* As pytest does: a/test_b.py::C::test_d[e::f] is test_d[e::f] of the class a.test_b.C. Returns the first. */
static struct bytes split_name(struct bytes name, struct buffer *classname)
{
    const uint8_t *bracket = name.size > 0 ? memchr(name.data, '[', name.size) : NULL;
    size_t size = bracket != NULL ? (size_t)(bracket - name.data) : name.size;
    for (const uint8_t *end; size > 0 && (end = memmem(name.data, size, "::", 2)) != NULL;) {
        size_t length = (size_t)(end - name.data);
        size_t kept = length > 3 && memcmp(end - 3, ".py", 3) == 0 ? length - 3 : length;
        buffer_append(classname, ".", classname->size > 0);
        for (size_t i = 0; i < kept; i++)
            buffer_append(classname, name.data[i] == '/' ? (const uint8_t *)"." : name.data + i, 1);
        bytes_skip(&name, length + 2);
        size -= length + 2;
    }
    return name;
}

/* pytest marks the lines of the exception with an E. */
static struct bytes gist_of(struct bytes message)
{
    struct bytes gist = BYTES_NONE;
    while (message.size > 0) {
        struct bytes line = take_line(&message);
        bool is_marked = bytes_is(bytes_head(line, 2), "E ");
        bytes_skip(&line, is_marked);
        while (line.size > 0 && line.data[0] == ' ')
            bytes_skip(&line, 1);
        if (is_marked)
            return line;
        if (line.size > 0)
            gist = line;
    }
    return gist;
}

bool suite_write_junit(struct bytes result, const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer out = {0};
    struct wire_items tests = wire_items_of(wire_get(result, "tests"));
    struct totals totals = totals_of(tests);
    junit_begin(&out, "cellkeep test", totals.tests, totals.passed, totals.skipped, totals.seconds);
    for (struct bytes test; wire_next(&tests, &test);) {
        AUTO_BUFFER struct buffer classname = {0};
        struct bytes name = split_name(wire_text(wire_get(test, "name")), &classname);
        struct bytes message = wire_text(wire_get(test, "message"));
        junit_put_case(&out,
                       &(struct junit_case){buffer_bytes(&classname), name, kind_of(test), gist_of(message),
                                            message, wire_number(wire_get(test, "seconds"), 0)});
        out.failed |= classname.failed;
    }
    buffer_printf(&out, JUNIT_END);
    struct target target = {.fd = -1};
    bool written = target_open(&target, path, error) &&
                   (print_buffer(target.fd, &out, error) || error_prefix(error, "%s", path)) &&
                   target_commit(&target, error);
    target_free(&target);
    return written;
}
