/* An op's arguments that are not arrays: their names, defaults and ranges. */
#ifndef MB_SETTINGS_H
#define MB_SETTINGS_H

#include "python/binding.h"

#include "core/ops/table.h"

/* NULL for MB_NO_SETTING. */
/* How a public op takes an argument. One that came after a release goes by keyword, so that
 * `out` keeps its place. */
typedef enum { MB_BY_POSITION, MB_BY_KEYWORD, MB_OPERATOR_ONLY } mb_passing;

mb_passing mb_setting_passing(mb_setting setting);
const char *mb_setting_name(mb_setting setting);
/* As Python and torch's schemas name it. */
const char *mb_setting_type(mb_setting setting);
bool mb_setting_is_required(mb_setting setting);
/* As it stands in a signature, after the name. */
void mb_append_default(mb_phrase *signature, const mb_op *op, mb_setting setting);

/* `given` has a place for each of the op's settings, which is NULL if it was left out. */
mb_status mb_parse_settings(const mb_op *op, PyObject *const *given, mb_settings *settings);
/* If dropout needs one. It advances torch's generator, so it comes after validation. */
mb_status mb_draw_seed(mb_settings *settings);

#endif
