// Ardea for C++23 and later: topologies of your own spouts and bolts, and of Ardea's built-ins.
#pragma once

#include <source_location>
#include <utility>

#include "ardea/components.hpp"

namespace ardea {

// Keys as in YAML. A dot leads into a map, as in `window.tumbling`, and a key given twice is a
// list.
using Keys = std::vector<std::pair<std::string, std::string>>;

// A name, with the place in the program that gives it, for error messages.
struct Name {
    template <class Text>
        requires std::constructible_from<std::string, const Text&>
    Name(const Text& name, std::source_location at = std::source_location::current())
        : text(name), place(at) {}

    std::string text;
    std::source_location place;
};

// A graph of components. `ardea` starts the program once to learn it and once more for each
// instance, so `main` should build the same graph each time, and do little else.
class Topology {
public:
    // `keys` are those of the top of a YAML file.
    explicit Topology(const Name& name, const Keys& keys = {}) {
        set({}, name, {{"name", name.text}});
        set({}, name, keys);
    }

    // The value of `--set NAME=VALUE`, or of another topology's `arguments`.
    std::string setting(const std::string& name, const std::string& otherwise = "") {
        const char* const value = ardea_setting(topology_, name.c_str());
        return value != nullptr ? value : otherwise;
    }

    // Adds a built-in component, such as `file.read` or `aggregate`, and returns its name.
    std::string use(const Name& name, const std::string& builtin, const Keys& keys = {}) {
        set({"components", name.text.c_str()}, name, {{"use", builtin}});
        set({"components", name.text.c_str()}, name, keys);
        return name.text;
    }

    // Adds a spout or a bolt, which each instance builds from copies of `arguments`, and returns
    // its name.
    template <Component T, class... Arguments>
        requires std::constructible_from<T, const Arguments&...>
    std::string add(const Name& name, const Keys& keys = {}, Arguments... arguments) {
        offer<T>(name.text, std::move(arguments)...);
        set({"components", name.text.c_str()}, name, {{"class", name.text}});
        return use(name, "cpp", keys);
    }

    // Offers a class to topologies in YAML, Rust and Python.
    template <Component T, class... Arguments>
        requires std::constructible_from<T, const Arguments&...>
    void offer(const std::string& name, Arguments... arguments) {
        using Calls = detail::Calls<T>;
        auto factory = std::make_shared<typename Calls::Factory>(
            [arguments...] { return new T(arguments...); });
        const ArdeaClass described = Calls::describe(factory.get());
        factories_.push_back(std::move(factory));
        ardea_offer(topology_, name.c_str(), &described);
    }

    // Runs the topology with the `ardea` command, or does what that has started the program for.
    [[noreturn]] void run() { ardea_run(topology_); }

private:
    ArdeaTopology* topology_ = ardea_topology();
    std::vector<std::shared_ptr<void>> factories_;

    void set(const std::vector<const char*>& above, const Name& name, const Keys& keys) {
        for (const auto& [key, value] : keys) {
            auto path = above;
            // Only the first dot counts, since Kafka's properties have their own.
            const std::size_t dot = key.find('.');
            const std::string outer = key.substr(0, dot);
            path.push_back(outer.c_str());
            if (dot != std::string::npos) {
                path.push_back(&key[dot + 1]);
            }
            ardea_set(topology_, path.data(), path.size(), value.c_str(), name.place.file_name(),
                      name.place.line());
        }
    }
};

}  // namespace ardea
