// Walk an exported policy forwards, in C++. It is the loop of ../deploy.py.
//
//   walk RUN/export
//
// On a robot, replace the reads of `data` by your sensors, and `data->ctrl` by your motors.

#include <mujoco/mujoco.h>
#include <onnxruntime_cxx_api.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

using Values = std::map<std::string, std::vector<float>>;

// policy.onnx, with its inputs and outputs by name.
class Policy {
 public:
  explicit Policy(const std::string& file) : session_(nullptr) {
    env_.DisableTelemetryEvents();
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);
    session_ = Ort::Session(env_, file.c_str(), options);
    inputs_ = Names(session_.GetInputCount(), &Ort::Session::GetInputNameAllocated);
    outputs_ = Names(session_.GetOutputCount(), &Ort::Session::GetOutputNameAllocated);
  }

  Values Run(Values& values) {
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    std::vector<Ort::Value> tensors;
    for (const auto& name : inputs_) {
      if (!values.count(name)) throw std::runtime_error("This loop does not measure " + name);
      auto& row = values[name];
      const int64_t shape[] = {1, static_cast<int64_t>(row.size())};
      tensors.push_back(Ort::Value::CreateTensor(memory, row.data(), row.size(), shape, 2));
    }
    auto results = session_.Run({}, Pointers(inputs_).data(), tensors.data(), tensors.size(),
                                Pointers(outputs_).data(), outputs_.size());
    Values found;
    for (size_t i = 0; i < results.size(); ++i) {
      const float* first = results[i].GetTensorData<float>();
      const size_t size = results[i].GetTensorTypeAndShapeInfo().GetElementCount();
      found[outputs_[i]].assign(first, first + size);
    }
    return found;
  }

 private:
  template <typename Getter>
  std::vector<std::string> Names(size_t count, Getter getter) {
    Ort::AllocatorWithDefaultOptions allocator;
    std::vector<std::string> names;
    for (size_t i = 0; i < count; ++i) names.emplace_back((session_.*getter)(i, allocator).get());
    return names;
  }

  static std::vector<const char*> Pointers(const std::vector<std::string>& names) {
    std::vector<const char*> pointers;
    for (const auto& name : names) pointers.push_back(name.c_str());
    return pointers;
  }

  Ort::Env env_;
  Ort::Session session_;
  std::vector<std::string> inputs_, outputs_;
};

// What the robot's own sensors would give, in SI units and in the base's frame.
void Sense(const mjModel* model, const mjData* data, const YAML::Node& info, Values& values) {
  auto sensor = [&](const char* name) {
    const mjtNum* first = data->sensordata + model->sensor_adr[mj_name2id(model, mjOBJ_SENSOR, name)];
    return std::vector<float>(first, first + 3);
  };
  values["base_lin_vel"] = sensor("base_velocimeter");  // a blind policy does not read it
  values["base_ang_vel"] = sensor("base_gyro");
  const int base = mj_name2id(model, mjOBJ_BODY, info["base"].as<std::string>().c_str());
  const mjtNum down[] = {0, 0, -1};
  mjtNum gravity[3];
  mju_mulMatTVec3(gravity, data->xmat + 9 * base, down);
  values["projected_gravity"].assign(gravity, gravity + 3);

  values["joint_pos"].clear();
  values["joint_vel"].clear();
  for (size_t i = 0; i < info["joints"].size(); ++i) {
    const int joint = mj_name2id(model, mjOBJ_JOINT, info["joints"][i].as<std::string>().c_str());
    const double home = info["default_pose"][i].as<double>();
    values["joint_pos"].push_back(data->qpos[model->jnt_qposadr[joint]] - home);
    values["joint_vel"].push_back(data->qvel[model->jnt_dofadr[joint]]);
  }
  const double phase = 2 * mjPI * data->time / info["gait_period"].as<double>();
  values["gait_phase"] = {static_cast<float>(std::sin(phase)), static_cast<float>(std::cos(phase))};
}

void Walk(const std::string& folder) {
  const YAML::Node info = YAML::LoadFile(folder + "/policy.json");  // JSON is YAML
  Policy policy(folder + "/policy.onnx");
  char error[1000] = "";
  const std::unique_ptr<mjModel, decltype(&mj_deleteModel)> model(
      mj_loadXML((folder + "/scene.xml").c_str(), nullptr, error, sizeof error), mj_deleteModel);
  if (!model) throw std::runtime_error(error);
  const std::unique_ptr<mjData, decltype(&mj_deleteData)> data(mj_makeData(model.get()),
                                                               mj_deleteData);
  mj_resetDataKeyframe(model.get(), data.get(), mj_name2id(model.get(), mjOBJ_KEY, "home"));
  const long substeps = std::lround(info["control_dt"].as<double>() / model->opt.timestep);

  Values values;
  values["command"] = {0.8f, 0, 0};  // vx and vy in m/s, and the yaw rate in rad/s
  values["last_action"].resize(info["joints"].size());
  values["carry"].resize(info["inputs"]["carry"].as<size_t>(0));
  while (data->time < 10) {
    mj_forward(model.get(), data.get());
    Sense(model.get(), data.get(), info, values);
    Values results = policy.Run(values);
    values["last_action"] = results["action"];
    values["carry"] = results["next_carry"];
    std::copy(results["ctrl"].begin(), results["ctrl"].end(), data->ctrl);
    for (long i = 0; i < substeps; ++i) mj_step(model.get(), data.get());
  }
  std::printf("Walked %.2f m in %.0f s.\n", data->qpos[0], data->time);
}

int main(int count, char** arguments) {
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  try {
    if (count != 2) throw std::runtime_error("Usage: walk RUN/export");
    Walk(arguments[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
