// What the program, and never the library, does to its process.
#pragma once

namespace elman::program {

// Whether a signal has asked the program to stop. Until the first call, such signals end it at once, as usual: there is
// nothing to save or remove yet.
bool should_stop();

// The signal that came, or 0.
int stop_signal();

// Makes a write to a closed pipe fail, where it would otherwise kill the process: the log is not worth the run.
void survive_closed_pipe();

// Makes a write past `ulimit -f` fail as on a full disk, where it would otherwise kill the process.
void survive_file_size_limit();

// Makes an allocation beyond the machine's or the container's memory fail, so that the program can say what to lower.
// Linux would grant it, and later kill the process without a word.
void limit_memory_to_what_exists();

}  // namespace elman::program
