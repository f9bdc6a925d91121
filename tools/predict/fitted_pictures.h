// Pictures as the records of a data layer. A bad one becomes a blank, so that its batch goes on.
#pragma once

#include <map>
#include <mutex>

#include "tools/predict/pictures.h"

namespace mini {

class FittedPictures : public ImageReader {
 public:
  // After the recipe, an image is stretched until its sides differ from the usual ones by multiples
  // of `step`, or if that is 0 to just those. Without a step it stays as it is.
  FittedPictures(std::shared_ptr<const Pictures> pictures, ImageRecipe recipe,
                 std::optional<int64_t> step);

  bool varies() const { return !recipe_.shape() && step_ != 0; }
  Sampling sampling() const;
  std::optional<Report> take_problem(int64_t i);  // once its batch has been fed

  std::string name() const override { return "the command line"; }
  int64_t size() const override { return pictures_->size(); }
  std::string key(int64_t i) const override { return pictures_->name(i); }
  Image read(int64_t i) const override;

 private:
  Image fitted(int64_t i) const;

  std::shared_ptr<const Pictures> pictures_;
  ImageRecipe recipe_;
  std::optional<int64_t> step_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, Report> problems_;
};

}  // namespace mini
