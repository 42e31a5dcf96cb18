#include "tracer/cpython/bytecode.h"

#include <opcode.h>

#include "tracer/cpython/opcodes.h"
#include "tracer/cpython/py_ref.h"

namespace framejit::cpython {
namespace {

PyCodeObject* as_code(PyObject* code) { return reinterpret_cast<PyCodeObject*>(code); }

uint32_t read_varint(const uint8_t*& cursor) {
  uint32_t value = *cursor & 63U;
  while ((*cursor++ & 64U) != 0) value = (value << 6U) | (*cursor & 63U);
  return value;
}

}  // namespace

Instruction decode(PyObject* code, uint32_t offset) {
  RawInstruction raw(code, offset);
  Instruction instruction = translate(raw);
  instruction.position = raw.position;
  instruction.next = raw.next;
  return instruction;
}

bool is_second_half(PyObject* code, uint32_t offset) {
  return units_of(code)[size_t{2} * offset] == CACHE;
}

std::string opcode_name(PyObject* code, uint32_t position) {
  const PyRef module = PyRef::check(PyImport_ImportModule("opcode"));
  const PyRef names = PyRef::check(PyObject_GetAttrString(module.get(), "opname"));
  return utf8(PyList_GET_ITEM(names.get(), units_of(code)[size_t{2} * position]));
}

std::string source_location(PyObject* code, uint32_t offset) {
  const int line = PyCode_Addr2Line(as_code(code), static_cast<int>(2 * offset));
  return utf8(as_code(code)->co_filename) + ":" +
         std::to_string(line > 0 ? line : as_code(code)->co_firstlineno);
}

std::optional<Handler> find_handler(PyObject* code, uint32_t position) {
  PyObject* table = as_code(code)->co_exceptiontable;
  const auto* cursor = reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(table));
  for (const uint8_t* end = cursor + PyBytes_GET_SIZE(table); cursor < end;) {
    const uint32_t start = read_varint(cursor);
    const uint32_t length = read_varint(cursor);
    const uint32_t target = read_varint(cursor);
    const uint32_t depth_and_flag = read_varint(cursor);
    if (start <= position && position < start + length) {
      return Handler{target, depth_and_flag >> 1U, (depth_and_flag & 1U) != 0};
    }
  }
  return std::nullopt;
}

bool is_protected(PyObject* code, uint32_t position) {
  for (auto handler = find_handler(code, position); handler;
       handler = find_handler(code, handler->target)) {
    if (units_of(code)[size_t{2} * handler->target] == PUSH_EXC_INFO) return true;
  }
  return false;
}

}  // namespace framejit::cpython
