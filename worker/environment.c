#include "worker/embed.h"

#include "worker/environment.h"

#include "policy/confine/namespaces.h"
#include "policy/confine/root.h"

static const struct {
    const char *name, *value;
} fixed[] = {
    {"LANG", "C.UTF-8"},
    {"USER", SESSION_USER},
    {"MPLBACKEND", "Agg"},
    /* These libraries would start threads as they are imported, and a template with threads cannot fork. */
    {"OMP_NUM_THREADS", "1"},
    {"OPENBLAS_NUM_THREADS", "1"},
    {"MKL_NUM_THREADS", "1"},
    {"NUMEXPR_NUM_THREADS", "1"},
    {"JE_ARROW_MALLOC_CONF", "background_thread:false"},
};

static bool set(const char *name, const char *value)
{
    return setenv(name, value, 1) == 0;
}

static bool set_path(const struct control_setup *setup)
{
    const char *python = PYTHON_EXECUTABLE;
    const char *name = strrchr(python, '/');
    char path[3 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s%.*s:%s/usr/local/bin:/usr/bin:/bin",
             setup->venv != NULL ? setup->venv : "", setup->venv != NULL ? "/bin:" : "",
             name != NULL ? (int)(name - python) : 0, python,
             setup->tier == TIER_NAMESPACES ? ROOT_COMMANDS ":" : "");
    return set("PATH", path);
}

bool environment_prepare(const struct control_setup *setup, const char *cache, struct error *error)
{
    char seed[16], matplotlib[PATH_MAX];
    snprintf(seed, sizeof seed, "%u", setup->hash_seed);
    snprintf(matplotlib, sizeof matplotlib, "%s/matplotlib", cache);
    bool done = clearenv() == 0 && set_path(setup) && set("PYTHONHASHSEED", seed) && set("HOME", cache) &&
                set("XDG_CACHE_HOME", cache) && set("MPLCONFIGDIR", matplotlib) &&
                (setup->venv == NULL || set("VIRTUAL_ENV", setup->venv));
    for (size_t i = 0; done && i < COUNT_OF(fixed); i++)
        done = set(fixed[i].name, fixed[i].value);
    for (size_t i = 0; done && i < setup->environment.count; i++)
        done = putenv(setup->environment.items[i]) == 0;
    return done || error_errno(error, ERROR_WORKER_FAILED, "cannot set the template's environment");
}

bool environment_update(const struct control_setup *setup, const char *name, const char *value,
                        struct error *error)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < setup->environment.count; i++)
        if (strncmp(setup->environment.items[i], name, length) == 0 &&
            setup->environment.items[i][length] == '=')
            return true;
    AUTO_DECREF PyObject *os = PyImport_ImportModule("os");
    AUTO_DECREF PyObject *variables = os != NULL ? PyObject_GetAttrString(os, "environ") : NULL;
    AUTO_DECREF PyObject *text = variables != NULL ? PyUnicode_DecodeFSDefault(value) : NULL;
    if (text != NULL && PyMapping_SetItemString(variables, name, text) == 0)
        return true;
    PyErr_Clear();
    return error_set(error, ERROR_WORKER_FAILED, "cannot set %s in os.environ", name);
}
