#include "client/cli/completion.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <numeric>
#include <set>

#include "client/cli/listing.h"

namespace resident::cli {
namespace {

constexpr const char* kBashScript = R"script(_resident() {
  mapfile -t COMPREPLY < <(resident __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _resident resident
)script";

constexpr const char* kZshScript = R"script(#compdef resident
_resident() {
  local -a candidates
  candidates=(${(f)"$(resident __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#candidates )); then compadd -a candidates; else _files; fi
}
if [[ $funcstack[1] == _resident ]]; then _resident "$@"; else compdef _resident resident; fi
)script";

constexpr const char* kFishScript = R"script(function __resident_candidates
    set -l current (commandline --current-token --cut-at-cursor)
    resident __complete (commandline --current-process --tokenize --cut-at-cursor)[2..] "$current" 2>/dev/null
    or __fish_complete_path "$current"
end
complete --command resident --no-files --arguments '(__resident_candidates)'
)script";

std::set<std::string> DatasetNames(Server& server) {
  std::set<std::string> names;
  if (!server.CallIfRunning<v1::GetStatusResponse>("GetStatus", v1::GetStatusRequest()))
    return names;
  const auto all = ListAll(server, v1::ListDatasetsRequest()).value_or(v1::ListDatasetsResponse());
  for (const v1::Dataset& dataset : all.datasets())
    names.insert({dataset.name(), PlainNameOf(dataset)});
  return names;
}

std::set<std::string> Candidates(Server& server, const std::vector<CommandSyntax>& commands,
                                 const std::vector<std::string>& words) {
  const std::string previous = words.size() > 1 ? words.end()[-2] : "";
  if (previous == "--socket" || previous == "=") return {};
  const auto word = std::ranges::find_first_of(words.begin(), words.end() - 1, commands.begin(),
                                               commands.end(), {}, {}, &CommandSyntax::name);
  std::set<std::string> candidates;
  if (word == words.end() - 1) {
    for (const CommandSyntax& command : commands) candidates.insert(command.name);
    return words.back().starts_with('-') ? std::set<std::string>{"--help", "--socket", "--version"}
                                         : candidates;
  }
  const CommandSyntax& command = *std::ranges::find(commands, *word, &CommandSyntax::name);
  for (const auto& [name, takes_value] : command.options) {
    if (name == previous && takes_value) return {};
    candidates.insert(name);
  }
  if (words.back().starts_with('-')) return candidates;
  if (command.name == "completion") return {"bash", "fish", "zsh"};
  return command.takes_datasets ? DatasetNames(server) : std::set<std::string>();
}

// The number of insertions, deletions and replacements that turn one word into the other.
size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter != to[i - 1]);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

void PrintCompletionScript(const std::string& shell) {
  std::cout << (shell == "bash" ? kBashScript : shell == "zsh" ? kZshScript : kFishScript);
}

bool PrintCompletions(Server& server, const std::vector<CommandSyntax>& commands,
                      const std::vector<std::string>& words) {
  bool has_any = false;
  for (const std::string& candidate : Candidates(server, commands, words)) {
    if (!candidate.starts_with(words.back())) continue;
    std::cout << candidate << '\n';
    has_any = true;
  }
  return has_any;
}

std::string SuggestCommand(const std::vector<CommandSyntax>& commands, const std::string& typed) {
  // Other tools' words for the same things.
  std::map<std::string, std::string> meanings = {
      {"list", "ls"},       {"ps", "top"},        {"status", "top"},   {"df", "top"},
      {"remove", "rm"},     {"delete", "rm"},     {"inspect", "show"}, {"info", "show"},
      {"pull", "prefetch"}, {"load", "register"}, {"add", "register"}, {"logs", "events"},
      {"clean", "prune"},   {"unload", "evict"}};
  for (const CommandSyntax& command : commands) meanings[command.name] = command.name;
  // Swapped letters count for less than two edits.
  const auto distance = [&](const auto& meaning) {
    const size_t edits = EditDistance(typed, meaning.first);
    return std::ranges::is_permutation(typed, meaning.first) ? std::min<size_t>(edits, 1) : edits;
  };
  const auto& closest = *std::ranges::min_element(meanings, {}, distance);
  return distance(closest) <= (typed.size() > 4 ? 2 : 1) ? closest.second : "";
}

}  // namespace resident::cli
