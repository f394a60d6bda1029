/* torch tensors, through the table of C functions that torch 2.10 and later publish. This is the
 * path whose cost an eager caller feels. Tensors of an older torch count as foreign arrays. */
#ifndef MB_PYTHON_TORCH_H
#define MB_PYTHON_TORCH_H

#include "python/binding.h"

bool mb_is_torch(PyObject *object);
mb_status mb_read_torch(PyObject *object, mb_array *array);
/* For one that was just made empty, so neither requires grad nor is negated. */
mb_status mb_read_new_torch(PyObject *object, mb_array *array);
/* Whether a tracer or forward-mode autograd may be at work. Neither can see a bare launch. */
mb_status mb_torch_may_be_watched(PyObject *tensor, bool *watched);
/* The slow and exact check, for when one may be. */
mb_status mb_refuse_watched(PyObject *tensor, const char *name);
/* A tensor that is read as a number must have no derivative, which would be lost. */
mb_status mb_require_constant(PyObject *setting, const char *name);
mb_status mb_require_writable_torch(PyObject *tensor, const char *name);
mb_status mb_torch_stream(int device, void **stream);
/* On the current stream. */
PyObject *mb_new_torch(PyObject *like, const mb_array *model, const mb_array *wanted,
                       bool keeps_layout);
/* Takes a list. Autograd then notices if a tensor that it saved was overwritten. */
mb_status mb_mark_torch_written(PyObject *tensors);

#endif
