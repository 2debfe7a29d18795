/*
 * Recipes for the interpreter's own objects. A recipe is a tuple of steps: the first, (function, *arguments),
 * makes the object, and each later one is called with the object before its arguments.
 *
 * Each returns a new recipe, or NULL with an exception set.
 */
#ifndef WORKER_SNAPSHOT_OBJECTS_RECIPES_H
#define WORKER_SNAPSHOT_OBJECTS_RECIPES_H

#include "worker/embed.h"

typedef PyObject *recipe_maker(PyObject *object);

recipe_maker recipe_for_function, recipe_for_code, recipe_for_cell, recipe_for_method;
recipe_maker recipe_for_class, recipe_for_descriptor, recipe_for_property, recipe_for_method_wrapper;
recipe_maker recipe_for_generator, recipe_for_sending, recipe_for_frame;

/* Whether the generator of _cellkeep/samples.py reads through its structs as it does from Python. */
bool frame_layout_holds(void *sample);

/* The functions that the steps call. */
extern PyMethodDef function_functions[], class_functions[], frame_functions[], parameter_functions[],
    view_functions[];

#endif
