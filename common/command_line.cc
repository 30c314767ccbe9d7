#include "common/command_line.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "common/text.h"
#include "common/url.h"

namespace resident {
namespace {

constexpr std::string_view kHidden = "***";

// A name is secret if one of its words ends with one of these, which spares --max-tokens.
constexpr auto kSecretWords = std::to_array<std::string_view>(
    {"key",         "keys",       "token",         "secret", "secrets",   "password",
     "passwd",      "passphrase", "pass",          "pwd",    "pw",        "credential",
     "credentials", "auth",       "authorization", "bearer", "signature", "cookie",
     "dsn",         "header",     "jwt",           "creds"});

// The letters that programs commonly use for a password, a key, a token or a header.
constexpr std::string_view kSecretLetters = "aHkKpPt";

bool IsAlphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)); }
bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Whether `test` holds for any run of letters and digits in `text`.
bool AnyWord(std::string_view text, const auto& test) {
  const auto are_joined = [](char a, char b) { return IsAlphanumeric(a) && IsAlphanumeric(b); };
  return std::ranges::any_of(text | std::views::chunk_by(are_joined), [&](const auto& word) {
    return test(std::string(word.begin(), word.end()));
  });
}

bool IsSecretName(std::string_view name) {
  return AnyWord(name, [](std::string word) {
    for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return std::ranges::any_of(kSecretWords, [&](auto secret) { return word.ends_with(secret); });
  });
}

// An AWS secret key is such text, and its slashes may divide it into short runs.
bool LooksLikeBase64(std::string_view text) {
  constexpr size_t kShortestKey = 32;
  return text.size() >= kShortestKey &&
         std::ranges::all_of(text,
                             [](char c) { return IsAlphanumeric(c) || c == '/' || c == '+'; }) &&
         std::ranges::any_of(text, [](char c) { return c >= 'A' && c <= 'Z'; });
}

// A long run of letters and digits is random unless it is one plain word. A commit in a path is
// spared.
bool LooksLikeToken(std::string_view text) {
  const bool is_path = text.starts_with('/') || text.starts_with("./") || text.contains("://");
  if (!is_path && LooksLikeBase64(text)) return true;
  return AnyWord(text, [&](const std::string& word) {
    constexpr size_t kShortestToken = 20;
    if (word.size() < kShortestToken) return false;
    if (is_path && word.find_first_not_of("0123456789abcdef") == std::string::npos) return false;
    return word.find_first_not_of("abcdefghijklmnopqrstuvwxyz") != std::string::npos;
  });
}

std::string ValueWithoutSecrets(std::string_view value) {
  const std::string shown = WithoutSecrets(value);
  // A password with "#", "?" or "/" makes the URL's parts look like others.
  const bool is_misread_url = value.contains('@') && value.find_first_of("#?") < value.rfind('@');
  const bool may_hold_password =
      is_misread_url || (SchemeOf(shown) != "hf" && shown.contains(':') && shown.contains('@'));
  const bool is_structured = shown.find_first_of(" \t\n\"'{};=") != std::string::npos;
  return may_hold_password || is_structured || LooksLikeToken(shown) ? std::string(kHidden) : shown;
}

bool IsSecretLetter(std::string_view argument) {
  return argument.size() >= 2 && argument[0] == '-' && kSecretLetters.contains(argument[1]);
}

bool IsUserWithPassword(std::string_view name, std::string_view value) {
  return (name == "-u" || name.ends_with("user")) && value.contains(':');
}

// `option` is the last option before this argument. It may have several values.
std::string ArgumentWithoutSecrets(std::string_view argument, std::string_view option) {
  const bool is_number = std::ranges::all_of(argument, IsDigit);
  const bool follows_secret = option.starts_with('-') && !option.contains('=') &&
                              (IsSecretName(option) || IsUserWithPassword(option, argument) ||
                               (option.size() == 2 && IsSecretLetter(option) && !is_number));
  if (follows_secret && !argument.starts_with("--")) return std::string(kHidden);

  const size_t equals = argument.find('=');
  const std::string_view name = argument.substr(0, equals);
  if (equals != std::string_view::npos && !name.contains("://")) {
    if (ValueWithoutSecrets(name) != name) return std::string(kHidden);
    return Cat(name, "=",
               IsSecretName(name) || IsSecretLetter(name) || IsUserWithPassword(name, argument)
                   ? std::string(kHidden)
                   : ValueWithoutSecrets(argument.substr(equals + 1)));
  }
  if (argument.size() > 2 && argument.starts_with("-p")) return Cat("-p", kHidden);
  return ValueWithoutSecrets(argument);
}

}  // namespace

std::string CommandWithoutSecrets(std::string_view arguments) {
  std::string command;
  std::string_view option;
  for (const auto part : std::views::split(arguments, '\0')) {
    const std::string_view argument(part);
    if (argument.empty()) continue;
    if (!command.empty()) {
      command += Cat(" ", ArgumentWithoutSecrets(argument, option));
    } else {
      // A process that has set its title, as gunicorn does, has one argument with spaces.
      const std::string_view program = argument.substr(0, argument.find(' '));
      command = ValueWithoutSecrets(program.substr(program.rfind('/') + 1));
    }
    if (argument.starts_with("--") || !IsSecretName(option) || !option.starts_with("--"))
      option = argument;
  }
  return command;
}

}  // namespace resident
