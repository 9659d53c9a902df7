// JSON Lines, one thread for each line. A line is accepted only if it is one valid object whose
// keys are all known, each at most once, and whose values are exactly of their nodes' kinds.

#include "rows.cu"

#define MOST_NODES 4096

__device__ inline bool read_hex(const u8*& at, u32& code) {
  code = 0;
  for (int i = 0; i < 4; ++i, ++at) {
    const u8 letter = *at | 32;
    if (!is_digit(*at) && (letter < 'a' || letter > 'f')) return false;
    code = 16 * code + (is_digit(*at) ? *at - '0' : letter - 'a' + 10);
  }
  return true;
}

// The character that the escape after a backslash stands for.
__device__ inline bool read_escape(const u8*& at, u32& code) {
  switch (code = *at++) {
    case '"': case '\\': case '/': return true;
    case 'b': code = '\b'; return true;
    case 'f': code = '\f'; return true;
    case 'n': code = '\n'; return true;
    case 'r': code = '\r'; return true;
    case 't': code = '\t'; return true;
    case 'u': break;
    default: return false;
  }
  if (!read_hex(at, code)) return false;
  if (code >> 11 != 0x1B) return true;
  u32 low;
  if (code >= 0xDC00 || !skip(at, "\\u") || !read_hex(at, low) || low >> 10 != 0x37) return false;
  code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
  return true;
}

// Hands each byte of a string's UTF-8 to `take`, for as long as that gives true.
template <typename Take>
__device__ inline bool read_string(const u8*& at, Take take) {
  if (!skip(at, '"')) return false;
  for (;;) {
    const u8 c = *at;
    if (c >= 0x80) {
      int size = utf8_size(at);
      if (!size) return false;
      for (; size; --size)
        if (!take(*at++)) return false;
      continue;
    }
    ++at;
    if (c == '"') return true;
    if (c != '\\') {
      if (c < ' ' || !take(c)) return false;
      continue;
    }
    u32 code;
    if (!read_escape(at, code)) return false;
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    if (!take((more ? 0xFF80 >> more : 0) | code >> 6 * more)) return false;
    while (more--)
      if (!take(0x80 | (code >> 6 * more & 0x3F))) return false;
  }
}

struct JsonRow : Row {
  u32* found;  // a bit for each node whose key the objects that are open have had

  __device__ JsonRow(const Block& block, int index, u32* found) : Row(block, index), found(found) {
    for (int i = 0; 32 * i < block.count; ++i) found[i] = 0;
  }

  __device__ void skip_blanks() {
    while (*at == ' ' || *at == '\t') ++at;
  }

  // Passes over a key and its colon, and gives its node, or 0. The search starts at node `n`.
  __device__ int key(int object, int n) {
    const int stop = block.nodes[object].end;
    if (n == stop) n = object + 1;
    for (const int first = n; n < stop;) {
      const Node& node = block.nodes[n];
      const u8 *name = block.names + node.name, *name_end = name + node.name_size, *after = at;
      const auto same = [&](u8 c) { return name < name_end && *name++ == c; };
      if (read_string(after, same) && name == name_end) {
        at = after;
        skip_blanks();
        if (found[n / 32] >> n % 32 & 1 || !skip(at, ':')) return 0;
        found[n / 32] |= 1u << n % 32;
        return n;
      }
      n = node.end == stop ? object + 1 : node.end;
      if (n == first) break;
    }
    return 0;
  }

  __device__ void close(int n) {
    if (block.nodes[n].kind == STRUCT) {
      for (int m = n + 1; m < block.nodes[n].end; m = block.nodes[m].end) {
        if (!(found[m / 32] >> m % 32 & 1)) put_null(m);
        found[m / 32] &= ~(1u << m % 32);
      }
    }
    put(n);
  }

  // A string, or a boolean or a finite number as it is spelled.
  __device__ bool text(int n) {
    const u8* start = at;
    u8* chars = block.nodes[n].chars ? block.nodes[n].chars + offset(n) : nullptr;
    int size = 0;
    const auto copy = [&](u8 c) {
      if (chars) chars[size] = c;
      ++size;
      return true;
    };
    Number number;
    if (*at == '"') {
      if (!read_string(at, copy)) return false;
      see(n, STRING);
    } else {
      if (skip(at, "true") || skip(at, "false")) see(n, TRUTH);
      else if (!read_number(at, number) || number.whole > 200 || number.exponent > 2) return false;
      else if (number.is_integer()) see_integer(n, number);
      else see(n, FRACTION);
      while (start < at) copy(*start++);
    }
    cursor(n) += size;
    return true;
  }

  __device__ bool scalar(int n) {
    const Node& node = block.nodes[n];
    const u8* start = at;
    Number number;
    u64 bits = 0;
    if (node.kind == TEXT) {
      if (!text(n)) return false;
    } else if (node.kind == BOOLEAN) {
      if (!(bits = skip(at, "true")) && !skip(at, "false")) return false;
      see(n, TRUTH);
    } else if (node.kind == INTEGER) {
      return read_number(at, number) && number.is_integer() && put_digits(n, number);
    } else if (node.kind != FLOAT) {
      return false;
    } else if (skip(at, "NaN") || skip(at, "Infinity") || skip(at, "-Infinity")) {
      bits = *start == 'N' ? NAN_BITS : (u64)(*start == '-') << 63 | INFINITY_BITS;
      see(n, FRACTION);
    } else {
      if (!read_number(at, number) || !finite_bits(start, at, block.powers, bits)) return false;
      if (!number.is_integer()) see(n, FRACTION);
      else if (number.huge || number.digits > 1ULL << 53) return false;
      else see_integer(n, number);
    }
    put(n, bits);
    return true;
  }

  // Each round reads the start of a value of node `n`, and all that ends after it.
  __device__ bool read() {
    if (*at != '{') return false;
    for (int n = 0;;) {
      skip_blanks();
      const int kind = block.nodes[n].kind;
      int open = block.nodes[n].parent;  // the innermost object or list
      bool entered = false;
      if (skip(at, "null")) {
        put_null(n);
      } else if (kind == STRUCT || kind == LIST) {
        if (!skip(at, kind == LIST ? '[' : '{')) return false;
        open = n;
        entered = true;
      } else if (!scalar(n)) {
        return false;
      }
      for (;; entered = false) {
        const bool is_list = block.nodes[open].kind == LIST;
        if (is_list && !entered) ++cursor(open);
        skip_blanks();
        if (!skip(at, is_list ? ']' : '}')) break;
        close(open);
        if (open == 0) {
          skip_blanks();
          return at == end;
        }
        n = open;
        open = block.nodes[n].parent;
      }
      if (!entered && !skip(at, ',')) return false;
      skip_blanks();
      if (block.nodes[open].kind == LIST) n = open + 1;
      else if (!(n = key(open, entered ? open + 1 : block.nodes[n].end))) return false;
    }
  }
};

extern "C" __global__ void json_rows(const Block* block) {
  if (own_index() >= block->rows) return;
  u32 found[MOST_NODES / 32];
  JsonRow row(*block, own_index(), found);
  if (row.read()) return;
  row.see(0, MISFIT);
  row.cursor(0) = 1;  // so that the host can find the line
}
