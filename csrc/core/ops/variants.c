#include "core/ops/variants.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/integers.h"
#include "core/ops/table.h"
#include "core/ops/tiling.h"

static mb_phrase describe(mb_variant variant, mb_tiling tiling) {
    mb_phrase phrase = {""};
    mb_append(&phrase, "%s", mb_variant_names[variant]);
    if (variant >= MB_SPECIALIZED && variant <= MB_MULTICAST && tiling.rows)
        mb_append(&phrase, ":%dx%d", tiling.rows, tiling.columns);
    if (variant == MB_MULTICAST && tiling.cluster_rows)
        mb_append(&phrase, ":%dx%d", tiling.cluster_rows, tiling.cluster_columns);
    if ((variant == MB_PERSISTENT || variant == MB_MULTICAST) && tiling.parts > 1)
        mb_append(&phrase, "/%d", tiling.parts);
    return phrase;
}

mb_phrase mb_describe_plan(const mb_plan *plan) {
    return describe(plan->variant, plan->tiling);
}

mb_status mb_parse_variant(mb_op_id op, const char *text, mb_variant *variant, mb_tiling *tiling) {
    const char *colon = strchr(text, ':');
    if (!colon || !mb_has_rung(mb_ops[op].on_gpu, MB_SPECIALIZED))
        return mb_find_variant(op, text, variant);
    mb_phrase rung = {""}, tiles = {""};
    mb_append(&rung, "%.*s", (int)smaller(colon - text, 40), text);
    MB_TRY(mb_find_variant(op, rung.text, variant));
    const char *slash = strchr(colon, '/');
    const int parts = slash ? (int)larger(smaller(strtol(slash + 1, NULL, 10), INT32_MAX), 0) : 0;
    for (int i = 0; i < MB_TILE_CHOICES; i++) {
        const int rows = mb_tile_choices[i][0], columns = mb_tile_choices[i][1];
        for (int stacked = 0; stacked <= 2; stacked++) {
            *tiling = (mb_tiling){rows, columns, stacked,
                                  .cluster_columns = stacked ? 3 - stacked : 0, .parts = parts};
            if (strcmp(text, describe(*variant, *tiling).text) == 0)
                return MB_OK;
        }
        mb_append(&tiles, "%s%dx%d", i ? ", " : "", rows, columns);
    }
    return MB_FAIL(
        MB_BAD_VALUE,
        "unknown variant '%.40s': specialized, persistent and multicast take a tile (%s), and "
        "multicast then a cluster (2x1, 1x2); the last two may end in the parts of K (/4)",
        text, tiles.text);
}
