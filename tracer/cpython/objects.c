// What internals.h offers on dicts, classes and functions.
#define Py_BUILD_CORE_MODULE
#include "tracer/cpython/dict_table.h"
#include "tracer/cpython/internals.h"

// These need Python.h first.
#include <internal/pycore_dict.h>
#include <internal/pycore_object.h>
#include <internal/pycore_unicodeobject.h>

static Py_ssize_t entry_in_bucket(const PyDictKeysObject* keys, size_t bucket) {
  if (keys->dk_log2_size < 8) return ((const int8_t*)keys->dk_indices)[bucket];
  if (keys->dk_log2_size < 16) return ((const int16_t*)keys->dk_indices)[bucket];
  if (keys->dk_log2_size < 32) return ((const int32_t*)keys->dk_indices)[bucket];
  return ((const int64_t*)keys->dk_indices)[bucket];
}

static Py_hash_t cached_hash(PyObject* text) { return ((PyASCIIObject*)text)->hash; }

// Follows CPython's probe sequence, for a table whose keys are all exact strings.
static Py_ssize_t find_string(PyDictKeysObject* keys, PyObject* key) {
  const size_t mask = (size_t)DK_SIZE(keys) - 1;
  size_t perturb = (size_t)cached_hash(key);
  for (size_t bucket = perturb & mask;; bucket = (bucket * 5 + perturb + 1) & mask) {
    const Py_ssize_t index = entry_in_bucket(keys, bucket);
    if (index == DKIX_EMPTY) return index;
    if (index >= 0) {
      PyObject* other = DK_UNICODE_ENTRIES(keys)[index].me_key;
      if (other == key) return index;
      if (cached_hash(other) == cached_hash(key) && _PyUnicode_Equal(other, key)) return index;
    }
    perturb >>= 5;
  }
}

PyObject* fj_lookup_string(PyObject* dict, PyObject* key, Py_ssize_t* hint) {
  PyDictObject* self = (PyDictObject*)dict;
  PyDictKeysObject* keys = self->ma_keys;
  if (!DK_IS_UNICODE(keys)) return PyDict_GetItem(dict, key);
  Py_ssize_t index = *hint;
  if (index >= keys->dk_nentries || DK_UNICODE_ENTRIES(keys)[index].me_key != key) {
    index = find_string(keys, key);
    if (index < 0) return NULL;
    *hint = index;
  }
  if (self->ma_values != NULL) return self->ma_values->values[index];
  return DK_UNICODE_ENTRIES(keys)[index].me_value;
}

int fj_dict_table(PyObject* dict, struct FjDictTable* table) {
  PyDictObject* self = (PyDictObject*)dict;
  if (!DK_IS_UNICODE(self->ma_keys)) return 0;
  PyDictUnicodeEntry* entries = DK_UNICODE_ENTRIES(self->ma_keys);
  const bool is_split = self->ma_values != NULL;
  table->keys = &entries->me_key;
  table->values = is_split ? self->ma_values->values : &entries->me_value;
  table->value_stride = is_split ? 1 : 2;
  table->count = self->ma_keys->dk_nentries;
  return 1;
}

#if PY_MINOR_VERSION == 12

// False if the instance keeps its attributes without a dict.
static bool find_managed_dict(PyObject* object, PyObject** dict) {
  const PyDictOrValues stored = *_PyObject_DictOrValuesPointer(object);
  *dict = stored.dict;
  return !_PyDictOrValues_IsValues(stored);
}

static void renew_version_allowance(PyTypeObject* Py_UNUSED(type)) {}

#else

static bool find_managed_dict(PyObject* object, PyObject** dict) {
  *dict = (PyObject*)_PyObject_GetManagedDict(object);
  return *dict != NULL || !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_INLINE_VALUES);
}

// A class gets only so many tags, lest one that keeps changing uses them all up. Recordings are too
// few for that. A higher count marks a class that must not have a tag.
static void renew_version_allowance(PyTypeObject* type) {
  const uint16_t allowance = 1000;
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(type->tp_mro); ++index) {
    PyTypeObject* base = (PyTypeObject*)PyTuple_GET_ITEM(type->tp_mro, index);
    if (base->tp_version_tag == 0 && base->tp_versions_used == allowance) --base->tp_versions_used;
  }
}

#endif

PyObject* fj_lookup_hashed(PyObject* dict, PyObject* key, Py_hash_t hash) {
  return _PyDict_GetItem_KnownHash(dict, key, hash);
}

PyObject* fj_lookup_in_class(PyTypeObject* type, PyObject* name) {
  return _PyType_Lookup(type, name);
}

PyObject* fj_instance_dict(PyObject* object, int create) {
  if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_MANAGED_DICT) {
    PyObject* managed = NULL;
    if (find_managed_dict(object, &managed) && (managed != NULL || !create)) return managed;
  } else {
    PyObject** place = _PyObject_GetDictPtr(object);
    if (place == NULL) return NULL;
    if (*place != NULL || !create) return *place;
  }
  PyObject* dict = PyObject_GenericGetDict(object, NULL);
  Py_XDECREF(dict);  // The instance holds it.
  return dict;
}

int fj_assign_version(PyTypeObject* type) {
  if (PyUnstable_Type_AssignVersionTag(type)) return 1;
  renew_version_allowance(type);
  return PyUnstable_Type_AssignVersionTag(type);
}

#if PY_MINOR_VERSION < 14

int fj_set_annotations(PyObject* function, PyObject* annotations) {
  ((PyFunctionObject*)function)->func_annotations = Py_NewRef(annotations);
  return 0;
}

void fj_report_close_error(PyObject* generator) { PyErr_WriteUnraisable(generator); }

#else

int fj_set_annotations(PyObject* function, PyObject* annotations) {
  PyFunctionObject* self = (PyFunctionObject*)function;
  self->func_annotate = Py_NewRef(annotations);
  if (Py_Version < Py_PACK_FULL_VERSION(3, 14, 1, 0, 0)) return 0;
  PyObject* name = PyUnicode_FromFormat("%U.__annotate__", self->func_qualname);
  if (name == NULL) return -1;
  Py_SETREF(((PyFunctionObject*)annotations)->func_qualname, name);
  return 0;
}

void fj_report_close_error(PyObject* generator) {
  PyErr_FormatUnraisable("Exception ignored while closing generator %R", generator);
}

#endif
