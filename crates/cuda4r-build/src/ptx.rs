//! The kernels and variables that PTX has, and the types that it gives them.

use std::path::Path;

use cuda4r::{CudaException, Result};
use cuda4r_ptx::parser::Parser;
use cuda4r_ptx::tree::{Declaration, Item, Linkage, Storage};
use cuda4r_ptx::types::{self, Class, Space};

use crate::cpp_name::CppName;
use crate::model::{Kernel, POINTER_BYTES, Parameter, Passing, Scalar, Type, Unit, Variable};
use crate::settings::{portable_path, within_package};

pub struct Entry<'a> {
    pub symbol: &'a str,
    pub name: CppName,
    pub parameters: Vec<Declaration<'a>>,
}

pub struct Global<'a> {
    pub name: CppName,
    pub declaration: Declaration<'a>,
}

#[derive(Default)]
pub struct Contents<'a> {
    pub entries: Vec<Entry<'a>>,
    pub globals: Vec<Global<'a>>,
}

/// Hands over each top-level item in turn, so that the bodies need not all be kept.
pub fn for_each_item<'a>(text: &'a [u8], mut visit: impl FnMut(Item<'a>)) -> Result<()> {
    let mut parser = Parser::new(text);
    let mut read = || {
        parser.header()?;
        while let Some(item) = parser.item()? {
            visit(item);
        }
        Ok(())
    };
    read().map_err(|error: cuda4r_ptx::parser::SyntaxError| {
        CudaException::illegal_argument(format!("the PTX cannot be read: {error}"))
    })
}

impl<'a> Contents<'a> {
    pub fn read(text: &'a [u8]) -> Result<Self> {
        let mut contents = Self::default();
        for_each_item(text, |item| match item {
            Item::Function(function) if function.is_kernel && function.body.is_some() => {
                let parameters = function.parameters.into_iter().map(|parameter| parameter.declaration).collect();
                contents.entries.push(Entry { symbol: function.name, name: CppName::of(function.name), parameters });
            }
            Item::Variables(variables) => {
                let globals = variables.declarations.into_iter().filter(is_for_the_host);
                contents
                    .globals
                    .extend(globals.map(|declaration| Global { name: CppName::of(declaration.name), declaration }));
            }
            _ => {}
        })?;
        Ok(contents)
    }

    /// Returns the names that stood for something.
    pub fn leave_out<'n>(&mut self, names: &'n [String]) -> Vec<&'n String> {
        let all = self.entries.iter().map(|entry| &entry.name).chain(self.globals.iter().map(|global| &global.name));
        let used = names.iter().filter(|name| all.clone().any(|own| own.answers_to(name))).collect();
        let is_kept = |own: &CppName| !names.iter().any(|name| own.answers_to(name));
        self.entries.retain(|entry| is_kept(&entry.name));
        self.globals.retain(|global| is_kept(&global.name));
        used
    }

    pub fn describe(&self) -> Result<Unit> {
        let variable = |Global { name, declaration }: &Global<'_>| {
            let (symbol, spelling) = (declaration.name.to_owned(), spell(declaration));
            Some(Variable { symbol, name: name.clone(), spelling, element: Type::Scalar(scalar(declaration.element)?) })
        };
        Ok(Unit {
            kernels: self.entries.iter().map(Entry::describe).collect::<Result<_>>()?,
            variables: self.globals.iter().filter_map(variable).collect(),
        })
    }
}

/// Leaves out what compilers make for themselves: strings, tables, and a function's own statics.
fn is_for_the_host(declaration: &Declaration<'_>) -> bool {
    let is_internal = |name: &str| {
        name.contains('$')
            || name.contains("__cuda4r")
            || ["__", "_ZZ", "_ZT", "_ZG"].iter().any(|start| name.starts_with(start))
    };
    matches!(declaration.storage, Storage::Memory(Space::Global | Space::Const))
        && declaration.linkage != Linkage::Extern
        && declaration.bytes > 0
        && !declaration.has_attribute
        && !is_internal(declaration.name)
}

impl Entry<'_> {
    fn describe(&self) -> Result<Kernel> {
        let parameter = |declaration: &Declaration<'_>| {
            let passing = passing(declaration).ok_or_else(|| {
                self.refusal(declaration.name, &spell(declaration), "a host cannot pass it as plain bytes")
            })?;
            // Compilers call them `saxpy_param_0` and so on.
            let name = declaration.name.strip_prefix(self.symbol).and_then(|rest| rest.strip_prefix('_'));
            Ok(Parameter { name: name.unwrap_or(declaration.name).to_owned(), spelling: spell(declaration), passing })
        };
        Ok(self.with(self.parameters.iter().map(parameter).collect::<Result<_>>()?))
    }

    pub fn with(&self, parameters: Vec<Parameter>) -> Kernel {
        Kernel { symbol: self.symbol.to_owned(), name: self.name.clone(), parameters }
    }

    pub fn refusal(&self, parameter: &str, spelling: &str, reason: &str) -> CudaException {
        let kernel = self.name.qualified();
        CudaException::illegal_argument(format!(
            "the parameter `{parameter}` of the kernel `{kernel}` is a `{spelling}`, which has no Rust type: {reason}; \
             change it, or leave the kernel out with Build::skip({kernel:?})"
        ))
    }
}

fn passing(declaration: &Declaration<'_>) -> Option<Passing> {
    let is_plain =
        declaration.storage == Storage::Memory(Space::Param) && declaration.width == 1 && declaration.bytes > 0;
    Some(match scalar(declaration.element).filter(|_| is_plain)? {
        element if declaration.is_array => {
            Passing::Value(Type::Array(Box::new(Type::Scalar(element)), declaration.bytes / element.size()))
        }
        Scalar::Unsigned(POINTER_BYTES) => Passing::Word,
        scalar => Passing::Value(Type::Scalar(scalar)),
    })
}

fn scalar(element: types::Type) -> Option<Scalar> {
    let size = element.bits() as usize / 8;
    match (element, element.class()) {
        (types::Type::F16 | types::Type::F32 | types::Type::F64, _) => Some(Scalar::Float(size)),
        _ if element.is_packed() => None,
        (_, Class::Signed) => Some(Scalar::Signed(size)),
        (_, Class::Unsigned | Class::Untyped) => Some(Scalar::Unsigned(size)),
        _ => None,
    }
}

fn spell(declaration: &Declaration<'_>) -> String {
    let (name, size) = (declaration.element.name(), declaration.element.bits() as usize / 8);
    match declaration.bytes.checked_div(size) {
        Some(count) if declaration.is_array || count > 1 => format!("{name}[{count}]"),
        _ => name.to_owned(),
    }
}

/// Takes this machine out of the `.file` directives: its folders, and the files' times.
pub fn with_relative_paths(text: &[u8]) -> Result<Vec<u8>> {
    let (mut portable, mut copied) = (Vec::new(), 0);
    for_each_item(text, |item| {
        let Item::File(file) = item else { return };
        let (start, path) = (file.source.text.as_ptr().addr() - text.as_ptr().addr(), Path::new(&file.path));
        let quoted: String = portable_path(&within_package(path)).bytes().map(escape).collect();
        portable.extend([&text[copied..start], format!(".file\t{} \"{quoted}\"", file.index).as_bytes()].concat());
        copied = start + file.source.text.len();
    })?;
    portable.extend(&text[copied..]);
    Ok(portable)
}

fn escape(byte: u8) -> String {
    match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
        _ => char::from(byte).to_string(),
    }
}
