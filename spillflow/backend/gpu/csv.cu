// CSV, one thread for each record. A record is accepted only if it is valid UTF-8 with one field
// for each node, has quotes only around fields or doubled inside them, and is neither empty nor
// like the header. A field that is not plainly of its node's kind marks only that node as a misfit.

#include "rows.cu"

struct Field {
  const u8 *start, *stop;  // inside any quotes
  int doubled;             // the quotes that it holds
  bool quoted;
};

struct CsvRow : Row {
  __device__ CsvRow(const Block& block, int index) : Row(block, index) {}

  // Leaves `at` on the delimiter or at `end`. The cursor of node 0 counts the breaks in quotes.
  __device__ bool field(Field& f) {
    f.quoted = *at == block.quote;
    f.start = at += f.quoted;
    for (f.doubled = 0; at < end; ++at) {
      const u8 c = *at;
      if (c >= 0x80) {
        const int size = utf8_size(at);
        if (!size) return false;
        at += size - 1;
      } else if (c == block.quote) {
        if (!f.quoted) return false;
        if (at[1] != c) {
          f.stop = at++;
          return at == end || *at == block.delimiter;
        }
        ++f.doubled;
        ++at;
      } else if (c == block.delimiter) {
        if (!f.quoted) break;
      } else if (c == '\n' || c == '\r') {
        if (!f.quoted || (c == '\r' && at[1] != '\n')) return false;
        cursor(0) += c == '\n';
      } else if (c == '\\' && !block.backslashes) {
        return false;
      }
    }
    f.stop = at;
    return !f.quoted;
  }

  // Whether a field is one of the header's cells, maybe after a byte order mark.
  __device__ bool is_name(const Field& f) const {
    const u8* marked = f.start;
    if (skip(marked, "\xEF\xBB\xBF")) return true;
    for (int n = 1; n < block.count; ++n) {
      const Node& node = block.nodes[n];
      int same = 0;
      if (node.name_size != f.stop - f.start) continue;
      while (same < node.name_size && block.names[node.name + same] == f.start[same]) ++same;
      if (same == node.name_size) return true;
    }
    return false;
  }

  // Whether each line of the record that is not empty has the delimiters of a whole row.
  __device__ bool joins_rows() const {
    int delimiters = 0;
    for (const u8* p = block.data + block.starts[index]; p <= end; ++p) {
      delimiters += *p == block.delimiter;
      if ((*p != '\n' && *p != '\r') || p[-1] == '\n' || p[-1] == '\r') continue;
      if (delimiters != block.count - 2) return false;
      delimiters = 0;
    }
    return block.count > 2;
  }

  __device__ bool convert(int n, const Field& f) const {
    const Node& node = block.nodes[n];
    const u8* p = f.start;
    Number number;
    u64 bits = 0;
    i64 ticks = 0;
    if (node.kind == BOOLEAN) {
      bits = skip(p, "true") || skip(p, "True") || skip(p, "TRUE");
      if (!bits && !(skip(p, "false") || skip(p, "False") || skip(p, "FALSE"))) return false;
    } else if (node.kind == DATE || node.kind == TIMESTAMP || node.kind == ZONED) {
      if (node.kind == DATE ? !read_date(p, ticks) : !read_timestamp(p, node.kind == ZONED, ticks))
        return false;
      bits = ticks;
    } else if (!read_number(p, number) || p != f.stop) {
      return false;
    } else if (node.kind == FLOAT) {
      if (number.whole > 15 || number.id_like || !finite_bits(f.start, p, block.powers, bits))
        return false;
    } else {
      if (number.exponent || number.fraction > node.scale) return false;
      if (node.kind == DECIMAL && number.whole + node.scale > 18) return false;
      for (int i = number.fraction; i < node.scale; ++i) number.digits *= 10;
      return put_digits(n, number);
    }
    if (p != f.stop) return false;
    put(n, bits);
    return true;
  }

  __device__ void store(int n, const Field& f) const {
    const Node& node = block.nodes[n];
    if (!block.reports && !node.values) return;
    const int size = f.stop - f.start - f.doubled;
    if (node.chars) {
      u8* chars = node.chars + offset(n);
      for (const u8* p = f.start; p < f.stop; p += 1 + (*p == block.quote)) *chars++ = *p;
    }
    cursor(n) += size;
    if (!size && !(f.quoted ? block.keep_quoted : block.keep_bare)) put_null(n);
    else if (node.kind == TEXT) put(n);
    else if (!convert(n, f)) see(n, MISFIT);
  }

  __device__ bool read() {
    if (end - at < block.count - 1) return false;
    bool like_header = block.header_key >= 0;
    for (int n = 1; n < block.count; ++n) {
      Field f;
      if (!field(f) || (at == end) != (n == block.count - 1)) return false;
      if (like_header && (n == 1 || n == block.header_key + 1)) like_header = is_name(f);
      store(n, f);
      ++at;
    }
    return !like_header && !(block.reports && block.doubtful_quotes && cursor(0) && joins_rows());
  }
};

extern "C" __global__ void csv_rows(const Block* block) {
  if (own_index() >= block->rows) return;
  CsvRow row(*block, own_index());
  if (!row.read()) row.see(0, MISFIT);
}
