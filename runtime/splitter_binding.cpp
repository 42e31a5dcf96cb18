#include "runtime/splitter_binding.h"

#include <stdexcept>
#include <string_view>

#include "partition/splitters.h"
#include "runtime/callables.h"
#include "tracer/python_form.h"

namespace framejit::runtime {
namespace {

using partition::Dependent;

std::vector<uint32_t> read_ids(PyObject* list) {
  std::vector<uint32_t> ids;
  for (PyObject* item : items_of(list)) {
    ids.push_back(PyLong_AsSize_t(item));
    if (PyErr_Occurred() != nullptr) throw PythonError();
  }
  return ids;
}

Dependent read_node(PyObject* fields) {
  unsigned char role = 0;
  unsigned char order = 0;
  int is_marked = 0;
  PyObject* operands = nullptr;
  PyObject* aliases = nullptr;
  PyObject* writes = nullptr;
  if (PyArg_ParseTuple(fields, "bbpO!O!O!", &role, &order, &is_marked, &PyList_Type, &operands,
                       &PyList_Type, &aliases, &PyList_Type, &writes) == 0) {
    throw PythonError();
  }
  return {static_cast<Dependent::Role>(role),
          static_cast<Dependent::Order>(order),
          is_marked != 0,
          read_ids(operands),
          read_ids(aliases),
          read_ids(writes)};
}

std::vector<partition::PieceId> split(std::span<const Dependent> nodes, std::string_view strategy,
                                      size_t min_block_size) {
  partition::verify(nodes);
  if (strategy == "marks") return partition::split_at_marks(nodes);
  if (strategy == "fast") return partition::partition_fast(nodes, min_block_size);
  if (strategy == "global") return partition::partition_global(nodes, min_block_size);
  throw std::invalid_argument("unknown strategy");
}

}  // namespace

PyObject* assign_pieces(PyObject* /*module*/, PyObject* arguments) {
  PyObject* list = nullptr;
  const char* strategy = nullptr;
  Py_ssize_t min_block_size = 1;
  if (PyArg_ParseTuple(arguments, "O!s|n", &PyList_Type, &list, &strategy, &min_block_size) == 0) {
    return nullptr;
  }
  return guarded([&] {
    std::vector<Dependent> nodes;
    for (PyObject* fields : items_of(list)) nodes.push_back(read_node(fields));
    return tracer::list_of(split(nodes, strategy, min_block_size), [](partition::PieceId piece) {
      return PyRef::check(PyLong_FromLong(piece));
    });
  });
}

}  // namespace framejit::runtime
