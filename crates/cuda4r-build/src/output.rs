//! The files that a build writes, and whether they are current. `docs/bindings.md` states their format.

use std::path::{Path, PathBuf};
use std::{env, fs, io, iter};

use cuda4r::nvrtc::inputs::clean_text;
use cuda4r::{CudaException, Result};

use crate::inputs::{Inputs, Language};
use crate::ptx::{self, BANNER};
use crate::settings::Settings;

const MAKER: &str = "// Made with: ";
/// The number is the format's version. Committed output must stay current, so keep reading each older one.
const FINGERPRINT: &str = "// Fingerprint 1: ";

pub struct Generated {
    pub code: String,
    /// The PTX of each file.
    pub images: Vec<Vec<u8>>,
}

pub struct Destination {
    pub bindings: PathBuf,
    images: Vec<PathBuf>,
    is_committed: bool,
}

impl Destination {
    pub fn of(settings: &Settings, name: &str) -> Result<Self> {
        if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter)) {
            let message = format!("the name {name:?} must be letters, digits, `_` and `-`; `.rs` is added to it");
            return Err(CudaException::illegal_argument(message));
        }
        let folder =
            (settings.out_dir.clone().or_else(|| env::var_os("OUT_DIR").map(PathBuf::from))).ok_or_else(|| {
                CudaException::illegal_argument("OUT_DIR is not set; outside a build script, call Build::out_dir")
            })?;
        let images = match settings.files.len() {
            1 => vec![folder.join(format!("{name}.ptx"))],
            count => (0..count).map(|index| folder.join(format!("{name}.{index}.ptx"))).collect(),
        };
        Ok(Self { bindings: folder.join(format!("{name}.rs")), images, is_committed: settings.out_dir.is_some() })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        iter::once(&self.bindings).chain(&self.images)
    }

    pub fn image_names(&self) -> Vec<String> {
        self.images.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned())).collect()
    }

    /// Committed output stays current under another compiler, since whoever checks it may have any or none.
    pub fn is_current(&self, inputs: &Inputs) -> bool {
        self.read(inputs)
            .is_some_and(|(made_with, _)| self.is_committed || maker(inputs).is_none_or(|maker| maker == made_with))
    }

    pub fn holds(&self, inputs: &Inputs, generated: &Generated) -> bool {
        self.read(inputs).is_some_and(|(_, stored)| stored == fingerprint(inputs, generated))
    }

    /// The maker and the fingerprint, if the files are whole and were made from these inputs.
    fn read(&self, inputs: &Inputs) -> Option<(String, String)> {
        let text = String::from_utf8(clean_text(&self.bindings).ok()?).ok()?;
        let (made_with, rest) = text.strip_prefix(BANNER)?.strip_prefix(MAKER)?.split_once('\n')?;
        let (stored, code) = rest.strip_prefix(FINGERPRINT)?.split_once("\n\n")?;
        let images = self.images.iter().map(|path| read_image(path)).collect::<Option<_>>()?;
        let is_whole = stored == fingerprint(inputs, &Generated { code: code.to_owned(), images });
        is_whole.then(|| (made_with.to_owned(), stored.to_owned()))
    }

    pub fn write(&self, inputs: &Inputs, generated: &Generated) -> Result<()> {
        // PTX that was given as a file may be in its place already.
        let is_new = |(path, image): &(&PathBuf, &Vec<u8>)| read_image(path).as_ref() != Some(image);
        let images: Vec<_> = self.images.iter().zip(&generated.images).filter(is_new).collect();
        let is_foreign = |path: &&PathBuf| {
            let is_ours = |text: Vec<u8>| text.is_empty() || String::from_utf8_lossy(&text).contains(BANNER);
            self.is_committed && path.exists() && !clean_text(path).is_ok_and(is_ours)
        };
        if let Some(path) = images.iter().map(|(path, _)| *path).chain([&self.bindings]).find(is_foreign) {
            return Err(CudaException::illegal_argument(format!(
                "{} was not written by cuda4r-build, and would be lost; move it, or choose another name or out_dir",
                path.display()
            )));
        }
        let (maker, fingerprint) = (maker(inputs).unwrap_or_default(), fingerprint(inputs, generated));
        save(&self.bindings, format!("{BANNER}{MAKER}{maker}\n{FINGERPRINT}{fingerprint}\n\n{}", generated.code))?;
        images.into_iter().try_for_each(|(path, image)| save(path, [image, BANNER.as_bytes()].concat()))
    }
}

fn read_image(path: &Path) -> Option<Vec<u8>> {
    ptx::clean(&clean_text(path).ok()?).ok()
}

/// `None` if the source needs an NVRTC, and there is none.
fn maker(inputs: &Inputs) -> Option<String> {
    let ours = concat!("cuda4r-build ", env!("CARGO_PKG_VERSION"));
    if inputs.files.iter().all(|file| file.language == Language::Ptx) {
        return Some(ours.to_owned());
    }
    cuda4r::nvrtc::version().ok().map(|(major, minor)| format!("{ours}, NVRTC {major}.{minor}"))
}

fn fingerprint(inputs: &Inputs, generated: &Generated) -> String {
    inputs.digest.clone().list([&generated.code]).list(&generated.images).hex()
}

fn save(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    (path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content)))
        .map_err(|error| io::Error::new(error.kind(), format!("writing {}: {error}", path.display())).into())
}
