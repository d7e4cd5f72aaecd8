#include "runtime/server/core/repository.h"

#include <malloc.h>

#include <algorithm>

#include "runtime/server/core/text.h"

namespace tfgraft::server {
namespace {

namespace fs = std::filesystem;
using State = VersionStatus::State;
using VersionFolders = std::map<int64_t, fs::path, std::greater<>>;

constexpr int kMostEndedListed = 32;

VersionFolders versions_in(const fs::path& base_path) {
  VersionFolders versions;
  for (const fs::directory_entry& entry : fs::directory_iterator(base_path)) {
    const std::optional<int64_t> number = number_in<int64_t>(entry.path().filename().native());
    if (!number || *number < 0) continue;
    // Of "7" and "007", the same one must win at every scan.
    versions[*number] = std::max(versions[*number], entry.path());
  }
  return versions;
}

VersionFolders chosen_by(const VersionPolicy& policy, const VersionFolders& versions) {
  VersionFolders chosen;
  for (const auto& [number, folder] : versions) {
    if (policy.specific ? policy.specific->contains(number) : chosen.size() < policy.latest) chosen[number] = folder;
  }
  return chosen;
}

}  // namespace

void Repository::check_labels(const ModelConfig& config) const {
  const auto old = models_.find(config.name);
  const Watched none;
  const Watched& model = old == models_.end() ? none : old->second;
  for (const auto& [label, number] : config.labels) {
    if (model.slots.contains(number) && model.slots.at(number).loaded) continue;
    const bool is_new = !model.config.labels.contains(label);
    if (is_new ? options_.allows_early_labels : model.config.labels.at(label) == number) continue;
    refuse(Code::FailedPrecondition, "the label '{}' names {}, which is not available{}", label,
           describe_version(config.name, number), is_new ? "; see --allow_version_labels_for_unavailable_models" : "");
  }
}

void Repository::configure(const std::vector<ModelConfig>& configs) {
  const std::scoped_lock work(work_mutex_);
  std::set<std::string> names;
  for (const ModelConfig& config : configs) {
    if (!names.insert(config.name).second) reject("the model '{}' is listed twice", config.name);
    check_labels(config);
  }
  {
    const std::scoped_lock state(state_mutex_);
    for (const auto& [name, model] : models_) {
      for (const auto& [number, slot] : model.slots) {
        if (slot.loaded && !names.contains(name)) retired_.push_back(slot.loaded);
      }
    }
    std::erase_if(models_, [&](const auto& entry) { return !names.contains(entry.first); });
    for (const ModelConfig& config : configs) models_[config.name].config = config;
  }
  for (auto& [name, model] : models_) scan(model);
}

void Repository::scan() {
  const std::scoped_lock work(work_mutex_);
  for (auto& [name, model] : models_) scan(model);
}

void Repository::scan(Watched& model) {
  const fs::path& base_path = model.config.base_path;
  const auto complain = [&](const std::string& complaint) {
    if (!complaint.empty() && complaint != model.complaint) log("model '{}': {}", model.config.name, complaint);
    const std::scoped_lock state(state_mutex_);
    model.complaint = complaint;
  };
  VersionFolders present;
  try {
    present = versions_in(base_path);
  } catch (const fs::filesystem_error& error) {
    // A folder that is out of reach for a moment must not unload the model.
    return complain(fmt::format("cannot read {}: {}", base_path.string(), error.code().message()));
  }
  VersionFolders wanted = chosen_by(model.config.policy, present);
  if (present.empty()) {
    complain(fmt::format("{} has no version; each is a folder with a number for its name", base_path.string()));
  } else {
    complain(wanted.empty() ? fmt::format("{} has none of the versions in its policy", base_path.string()) : "");
  }

  const std::scoped_lock state(state_mutex_);
  model.has_empty_folder = present.empty();
  for (const auto& [number, folder] : wanted) model.slots[number].status.number = number;
  for (auto& [number, slot] : model.slots) {
    if (slot.wanted_from == wanted[number]) continue;
    slot.wanted_from = wanted[number];
    slot.tries_left = slot.is_wanted() ? options_.retries + 1 : 0;
    slot.next_try = {};
    if (!slot.loaded && slot.is_wanted()) slot.status = {number, State::Loading};
    if (!slot.is_wanted() && slot.status.state == State::Loading) slot.status.state = State::End;
  }
}

void Repository::update() {
  const std::scoped_lock work(work_mutex_);
  for (auto& [name, model] : models_) {
    for (auto& [number, slot] : model.slots) {
      if (!slot.is_current() && slot.tries_left > 0 && Clock::now() >= slot.next_try) load(name, slot);
    }
    retire_replaced(model);
    // At once, or models that change together would all be held twice.
    free_retired();
  }
  free_retired();
}

void Repository::load(const std::string& name, Slot& slot) {
  const int64_t number = slot.status.number;
  try {
    std::shared_ptr<Version> version = load_(name, number, slot.wanted_from);
    log("{} is available, from {}, and runs in {}", describe_version(name, number), slot.wanted_from.string(),
        version->runtime());
    const std::scoped_lock state(state_mutex_);
    // The model's base path has changed, and the new one has a version of the same number.
    if (slot.loaded) retired_.push_back(slot.loaded);
    slot.loaded = std::move(version);
    slot.loaded_from = slot.wanted_from;
    slot.status = {number, State::Available};
  } catch (const std::exception& error) {
    // At the start, waiting will not install TensorFlow. Later, a native version may only seem to need it, half copied.
    const bool is_serving =
        std::ranges::any_of(models_.at(name).slots, [](const auto& each) { return each.second.loaded != nullptr; });
    const int64_t tries_left = code_of(error) == Code::Unimplemented && !is_serving ? 0 : slot.tries_left - 1;
    log("{} did not load, with {} tries left: {}", describe_version(name, number), tries_left, error.what());
    const std::scoped_lock state(state_mutex_);
    slot.tries_left = tries_left;
    slot.next_try = Clock::now() + options_.retry_interval;
    const State waiting = tries_left > 0 ? State::Loading : State::End;
    slot.status = {number, slot.loaded ? State::Available : waiting, code_of(error), printable(error.what())};
  }
}

void Repository::retire_replaced(Watched& model) {
  const bool has_successor =
      std::ranges::any_of(model.slots, [](const auto& each) { return each.second.is_current(); });
  const std::scoped_lock state(state_mutex_);
  int ended = 0;
  for (auto next = model.slots.begin(); next != model.slots.end();) {
    Slot& slot = next->second;
    if (slot.loaded && !slot.is_wanted() && (has_successor || model.has_empty_folder)) {
      retired_.push_back(std::move(slot.loaded));
      slot.status.state = State::Unloading;
    }
    const bool is_forgotten = slot.status.state == State::End && !slot.is_wanted() && ++ended > kMostEndedListed;
    next = is_forgotten ? model.slots.erase(next) : std::next(next);
  }
}

/// A retired version is freed here, so that its last request does not wait for that.
void Repository::free_retired() {
  for (std::shared_ptr<Version>& version : retired_) {
    if (version.use_count() > 1) continue;
    const std::string name = version->name();
    const int64_t number = version->number();
    version.reset();
    malloc_trim(0);
    log("{} is unloaded", describe_version(name, number));
    const std::scoped_lock state(state_mutex_);
    if (!models_.contains(name) || !models_[name].slots.contains(number)) continue;
    State& now = models_[name].slots[number].status.state;
    if (now == State::Unloading) now = State::End;
  }
  std::erase(retired_, nullptr);
}

std::optional<Repository::Absence> Repository::first_absence() const {
  const std::scoped_lock state(state_mutex_);
  for (const auto& [name, model] : models_) {
    if (std::ranges::any_of(model.slots, [](const auto& each) { return each.second.loaded != nullptr; })) continue;
    const auto wanted = std::ranges::find_if(model.slots, [](const auto& each) { return each.second.is_wanted(); });
    if (wanted == model.slots.end())
      return Absence{{Code::NotFound, fmt::format("model '{}': {}", name, model.complaint)}, true, true};
    const VersionStatus& status = wanted->second.status;
    const std::string message =
        fmt::format("{} did not load: {}", describe_version(name, status.number), status.message);
    return Absence{{status.code == Code::Ok ? Code::Unavailable : status.code, message},
                   false,
                   std::ranges::any_of(model.slots, [](const auto& each) { return each.second.tries_left > 0; })};
  }
  return std::nullopt;
}

bool Repository::has_model(const std::string& name) const {
  const std::scoped_lock state(state_mutex_);
  return models_.contains(name);
}

const Repository::Watched& Repository::watched(const std::string& name) const {
  if (name.empty()) reject("the request names no model");
  const auto found = models_.find(name);
  if (found == models_.end()) refuse(Code::NotFound, "there is no model '{}'", name);
  return found->second;
}

std::shared_ptr<Version> Repository::find(const VersionChoice& choice) const {
  const std::scoped_lock state(state_mutex_);
  const Watched& model = watched(choice.model);
  std::optional<int64_t> wanted = choice.number;
  if (choice.label) {
    if (!model.config.labels.contains(*choice.label))
      reject("model '{}' has no label '{}'", choice.model, *choice.label);
    wanted = model.config.labels.at(*choice.label);
  }
  for (const auto& [number, slot] : model.slots) {
    if (slot.loaded && wanted.value_or(number) == number) return slot.loaded;
  }
  if (wanted) refuse(Code::NotFound, "{} is not available", describe_version(choice.model, *wanted));
  refuse(Code::NotFound, "model '{}' has no available version", choice.model);
}

std::vector<VersionStatus> Repository::statuses(const VersionChoice& choice) const {
  const std::scoped_lock state(state_mutex_);
  std::vector<VersionStatus> all;
  for (const auto& [number, slot] : watched(choice.model).slots) {
    if (choice.number.value_or(number) == number) all.push_back(slot.status);
  }
  if (all.empty() && choice.number)
    refuse(Code::NotFound, "model '{}' has no version {}", choice.model, *choice.number);
  if (all.empty()) refuse(Code::NotFound, "model '{}' has no version", choice.model);
  return all;
}

}  // namespace tfgraft::server
