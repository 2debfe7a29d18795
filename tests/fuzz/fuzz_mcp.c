/* An MCP client's lines, and workers' answers on their way to the model. */
#include "policy/protocol/wire.h"
#include "supervisor/api/mcp/mcp.h"
#include "supervisor/json/json.h"
#include "tests/fuzz/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes script = bytes_of(data, size);
    struct bytes input = fuzz_take_part(&script, RIG_SCRIPT_MARK);
    struct error error;
    struct rig *rig = rig_begin(input, script);
    struct mcp_setup setup = {
        .loop = rig->loop,
        .service = rig->service,
        .input = rig->input,
        .output = rig->output,
        .tenant = rig->config.tenants[0],
        .session = "default",
        .finished = rig_set_done,
        .context = rig,
    };
    struct mcp *mcp = mcp_create(&setup, &error);
    REQUIRE(mcp != NULL);
    rig_wait(rig);
    mcp_free(mcp);
    AUTO_BUFFER struct buffer output = {0};
    rig_end(rig, &output);

    for (struct bytes rest = buffer_bytes(&output); rest.size > 0;) {
        AUTO_BUFFER struct buffer reply = {0};
        REQUIRE(json_to_wire(&reply, fuzz_take_part(&rest, "\n"), &error));
        REQUIRE(wire_is_given(wire_get(buffer_bytes(&reply), "result")) !=
                wire_is_given(wire_get(buffer_bytes(&reply), "error")));
    }
    return 0;
}
