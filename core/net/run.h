// What forward and backward are given: their tensors, and the launchers. They only enqueue work,
// and on a GPU are run once and then replayed, so whatever changes must come from here.
#pragma once

#include <string_view>

#include "core/base/random.h"
#include "core/formula/term.h"
#include "core/net/slot.h"
#include "core/tensor/tensor.h"

namespace mini {

// For reduce(): which of a kernel's two indices walks through neighbouring memory.
enum class Adjacent : uint8_t { terms, outputs };

// A map() function that takes this first is told its element's offset in memory.
struct Offset {
  int64_t value;
};

// c = a b, where a transposed factor is stored as its transpose. Then the addend is added, and the
// bias to each row, if they are given. Last the ReLU is taken.
struct Product {
  Tensor c, a, b;  // each with two axes, or with three for a product of each pair
  bool transpose_a = false;
  bool transpose_b = false;
  Tensor bias;
  bool relu = false;
  Tensor addend;  // like c

  // With three axes there is no bias, addend or ReLU. In f32, the matrices of c, a and b may then
  // start so many elements apart, if they are the first rows of larger ones.
  std::array<int64_t, 3> apart = {};

  Tensor
      gelu;  // like c. If given, with a bias and nothing else, it gets the tanh form of GELU of c.

  int64_t stride(int operand) const {
    const Tensor& tensor = operand == 0 ? c : operand == 1 ? a : b;
    return apart[operand] > 0 ? apart[operand] : tensor.dim(-2) * tensor.dim(-1);
  }
};

struct Step;
struct StepContext;

class Run {
 public:
  explicit Run(StepContext& context);
  // For a step whose formulas are being recorded. It can launch nothing.
  Run(const Step& step, const std::vector<Tensor>& tensors) : step_(step), tensors_(tensors) {}

  Tensor bottom(int i) const { return at({Role::bottom, i}); }
  Tensor top(int i) const { return at({Role::top, i}); }
  Tensor param(int i) const { return at({Role::param, i}); }
  Tensor scratch(int i) const { return at({Role::scratch, i}); }
  Tensor top_diff(int i) const { return at({Role::top_diff, i}); }

  // Backward overwrites these; the plan adds up what several layers give.
  Tensor bottom_diff(int i) const { return at({Role::bottom_diff, i}); }
  Tensor param_diff(int i) const { return at({Role::param_diff, i}); }

  Tensor at(Slot slot) const;
  int count(Role role) const;
  std::string_view stage() const;
  BatchRandom random() const;

  // Memory that lasts until this call of forward or backward ends.
  Tensor temporary(const Shape& shape, Type type = Type::f32);

  // Host values on the device. They are sent once, so they must be the same at each call.
  Tensor constant(const std::vector<float>& values);

  // Under Setup::formulas(). The value repeats along any axis that it lacks.
  void write(const Tensor& out, const Term& value);

  // out = f(in...) for each element, in any type and layout. Under Setup::formulas(), f takes and
  // gives terms in place of floats.
  template <class Function, class... Tensors>
  void map(const Tensor& out, Function f, const Tensors&... in);

  // kernel(i, j, ...) for each index of the shape. A kernel is a struct of views and scalars.
  template <class Kernel>
  void for_each(const Shape& shape, Kernel kernel);

  // For each output o, adds up kernel(o, i) over the terms i, then calls kernel.finish(o, total).
  // The total may be of any type with a + and with T{} as zero. The order of the additions depends
  // on the two sizes alone.
  template <class Kernel>
  void reduce(int64_t outputs, int64_t terms, Kernel kernel, Adjacent adjacent = Adjacent::terms);

  // out(r, :) = the sum of the rows(i, :) with indices(i) == r, or 0 where there is none.
  void scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows);

  void multiply(const Product& product);

  // For those who launch their own kernels.
  bool on_gpu() const;
  void* stream() const;  // a cudaStream_t

  // For the launchers.
  uint64_t* miss_slot() const;
  void require_reachable(const void* pointer) const;  // throws wrong-device
  void require_reachable_views(const void* kernel, size_t bytes) const;
  // True if the audit watches this launch for races. Each work item must then say that it begins.
  bool begin_watch(const Shape& items, bool last_finishes) const;
  void begin_item(int64_t item) const;
  void end_watch() const;
  void require_rank(const Shape& shape, int indices) const;
  StepContext& context() const;  // opaque outside minitrain

 private:
  const Step& step_;
  const std::vector<Tensor>& tensors_;
  StepContext* context_ = nullptr;
};

}  // namespace mini
