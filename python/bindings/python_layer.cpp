// The layer type "Python". minitrain/host.py speaks pycaffe's protocol with the user's class.
#include <cstring>

#include "core/device/step_context.h"
#include "core/net/unsupported.h"
#include "layers/mini.h"
#include "python/bindings/bindings.h"

namespace mini::python {
namespace {

using Dims = std::vector<int64_t>;
using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;

// Python gets copies, since it may keep whatever it is given.
nb::list copies_of(const Run& r, Role role) {
  nb::list all;
  for (int i = 0; i < r.count(role); ++i) {
    const Tensor tensor = r.at({role, i});
    const float* data = tensor.data<float>();
    all.append(to_python(ArrayView::of({tensor.shape(), {data, data + tensor.count()}})));
  }
  return all;
}

void fill(const Run& r, Role role, nb::handle arrays) {
  for (int i = 0; i < r.count(role); ++i) {
    const Tensor tensor = r.at({role, i});
    const auto array = nb::cast<Floats>(arrays[i]);
    MINI_CHECK(static_cast<int64_t>(array.size()) == tensor.count());
    std::memcpy(tensor.raw(), array.data(), array.nbytes());
  }
}

void reword(Report& report) {
  const std::string first_line = report.help.substr(0, report.help.find('\n'));
  if (report.code == Code::wrong_gradient) {
    report.help = first_line.substr(0, first_line.find(", such as")) +
                  "\nif backward is meant as an estimate, give the class estimates_gradient = True";
  } else if (report.code == Code::samples_mixed) {
    report.help =
        "axis 0 counts the samples: check the axes, or give the class mixes_samples = True";
  } else {
    report.help =
        "keep what changes from call to call in the layer's own attributes, or give the class "
        "audited = False";
  }
}

class PythonLayer : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("python_param");
    o.hint("share_in_parallel");
    o.hint("param_str");
    for (const char* field : {"module", "layer"}) {
      if (o.text(field).empty())
        o.refuse(field, cat("python_param has no ", field),
                 "name the module, and the class in it as layer");
    }
    std::vector<Dims> bottoms;
    for (int i = 0; i < s.bottom_count(); ++i) bottoms.push_back(s.bottom(i).shape().dims());
    if (const auto* first = dynamic_cast<const PythonLayer*>(s.first())) host_ = first->host_;
    in_python(
        [&] {
          if (!host_) start(s.node().spec, o, bottoms);
          declare(s, (*host_).attr("shapes")(bottoms));
        },
        Code::layer_invalid);
  }

  void start(const LayerSpec& spec, const Options& o, const std::vector<Dims>& bottoms) {
    const nb::module_ host = nb::module_::import_("minitrain.host");
    if (!nb::cast<bool>(host.attr("ALLOWED").attr("get")())) refuse_if_unsupported("Python");
    host_ = shared(host.attr("Host")(o.text("module"), o.text("layer"), o.text("param_str"),
                                     o.where().file, spec.phase == Phase::train, spec.bottoms,
                                     spec.tops, bottoms));
  }

  void declare(Setup& s, nb::handle shapes) const {
    const auto tops = nb::cast<std::vector<Dims>>(shapes);
    for (int i = 0; i < std::ssize(tops); ++i) s.top(i, Shape(tops[i]));
    if (s.bottom_count() == 0) return s.makes_batches(batches_from(host_->attr("batch")));
    for (const nb::handle start : host_->attr("starts")) {
      const auto array = nb::cast<Floats>(start);
      s.param({Shape(Dims(array.shape_ptr(), array.shape_ptr() + array.ndim())),
               {array.data(), array.data() + array.size()}});
    }
    s.backward_reads({});  // the blobs on Python's side still hold it all
    const auto says = [&](const char* name, bool otherwise) {
      return static_cast<bool>(
          nb::bool_(nb::getattr(host_->attr("layer"), name, nb::bool_(otherwise))));
    };
    if (says("estimates_gradient", false)) s.estimates_gradient();
    if (says("mixes_samples", false)) s.mixes_samples();
    s.node().scrutiny = says("audited", true) ? Scrutiny::thorough : Scrutiny::none;
    s.node().reword = reword;
  }

  void forward(Run& r) const override {
    std::vector<Dims> tops;
    for (int i = 0; i < r.count(Role::top); ++i) tops.push_back(r.top(i).shape().dims());
    in_python([&] {
      fill(r, Role::top,
           host_->attr("forward")(r.context().state->batch, copies_of(r, Role::bottom),
                                  copies_of(r, Role::param), tops));
    });
  }

  void backward(Run& r) const override {
    std::vector<bool> wanted;
    for (int i = 0; i < r.count(Role::bottom_diff); ++i)
      wanted.push_back(r.bottom_diff(i).wanted());
    in_python([&] {
      const nb::object diffs = host_->attr("backward")(copies_of(r, Role::top_diff), wanted);
      fill(r, Role::bottom_diff, diffs[0]);
      fill(r, Role::param_diff, diffs[1]);
    });
  }

  Shared host_;
};
MINI_REGISTER_LAYER("Python", PythonLayer);

}  // namespace
}  // namespace mini::python
