#include "supervisor/cli/grade/junit.h"

#include <inttypes.h>

/* XML 1.0 has no way to write most controls, U+FFFE or U+FFFF, so they are spelt as Python would. */
static void put_escaped(struct buffer *out, struct bytes text, bool keeps_lines)
{
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t *at = text.data + i;
        if (*at == 0xef && i + 2 < text.size && at[1] == 0xbf && at[2] >= 0xbe) {
            buffer_printf(out, at[2] == 0xbe ? "\\ufffe" : "\\uffff");
            i += 2;
        } else if (*at != '\0' && strchr(keeps_lines ? "&<>\t\r" : "&<>\"\t\n\r", *at) != NULL) {
            buffer_printf(out, "&#%d;", *at);
        } else if ((*at < ' ' && *at != '\n') || *at == 0x7f) {
            buffer_printf(out, "\\x%02x", *at);
        } else {
            buffer_append(out, at, 1);
        }
    }
}

static void put_attribute(struct buffer *out, const char *name, struct bytes text)
{
    buffer_printf(out, " %s=\"", name);
    put_escaped(out, text, false);
    buffer_printf(out, "\"");
}

void junit_begin(struct buffer *out, const char *suite, uint64_t tests, uint64_t passed, uint64_t skipped,
                 double seconds)
{
    buffer_printf(out,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
                  "<testsuite name=\"%s\" tests=\"%" PRIu64 "\" failures=\"%" PRIu64
                  "\" errors=\"0\" skipped=\"%" PRIu64 "\" time=\"%.3f\">\n",
                  suite, tests, tests - passed - skipped, skipped, seconds);
}

void junit_put_case(struct buffer *out, const struct junit_case *test)
{
    const char *element = test->kind == VERDICT_SKIPPED ? "skipped" : "failure";
    buffer_printf(out, "<testcase");
    put_attribute(out, "classname", test->classname);
    put_attribute(out, "name", test->name);
    buffer_printf(out, " time=\"%.3f\"", test->seconds);
    if (test->kind == VERDICT_PASSED) {
        buffer_printf(out, "/>\n");
        return;
    }
    buffer_printf(out, "><%s", element);
    if (test->kind != VERDICT_SKIPPED)
        buffer_printf(out, " type=\"%s\"", verdict_kind_name(test->kind));
    put_attribute(out, "message", test->message);
    buffer_printf(out, ">");
    put_escaped(out, test->text, true);
    buffer_printf(out, "</%s></testcase>\n", element);
}
