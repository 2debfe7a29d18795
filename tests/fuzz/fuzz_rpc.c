/* A client's bytes, through the connection and the checks of params, to the store. */
#include "tests/fuzz/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer output = {0};
    struct bytes script = bytes_of(data, size);
    struct bytes input = fuzz_take_part(&script, RIG_SCRIPT_MARK);
    rig_serve_rpc(input, script, &output);
    return 0;
}
