// Completes and corrects what a user types.
#pragma once

#include <string>
#include <vector>

#include "client/cli/server.h"

namespace resident::cli {

struct CommandSyntax {
  struct Option {
    std::string name;  // With its dashes.
    bool takes_value;
  };

  std::string name;
  std::vector<Option> options;
  bool takes_datasets;
};

// Prints the script for "bash", "zsh" or "fish". It gets its words from `resident __complete`.
void PrintCompletionScript(const std::string& shell);

// Prints the candidates for the last of `words`, which are those after "resident", one on each
// line. Returns whether there is any. If not, the shell completes a file name. It never starts a
// server.
bool PrintCompletions(Server& server, const std::vector<CommandSyntax>& commands,
                      const std::vector<std::string>& words);

// Returns the command that `typed` most likely means, or "".
std::string SuggestCommand(const std::vector<CommandSyntax>& commands, const std::string& typed);

}  // namespace resident::cli
