//! `preheat trace fetch`: downloads a public trace and verifies it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use preheat_common::{http, progress_bar};
use sha2::{Digest, Sha256};
use url::Url;

const AZURE_2019: Archive = Archive {
    url: "https://github.com/Azure/AzurePublicDataset/releases/download/dataset-functions-2019/\
        azurefunctions_dataset2019_azurefunctions-dataset2019.tar.xz",
    file_name: "azurefunctions-dataset2019.tar.xz",
    bytes: 142_968_140,
    sha256: "aff8b3ca7240a41a109e4ee598e0a96e45fcb92e7b8395ac19cb3748cd260d89",
    credit: r#"CC-BY 4.0: Shahrad et al., "Serverless in the Wild", USENIX ATC 2020"#,
};

struct Archive {
    url: &'static str,
    file_name: &'static str,
    bytes: u64,
    sha256: &'static str,
    credit: &'static str,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Dataset {
    /// Azure Functions 2019: 14 days, 143 MB
    #[value(name = "azure-2019")]
    Azure2019,
}

/// The arguments of `preheat trace fetch`.
#[derive(Args, Debug)]
pub struct FetchArgs {
    #[arg(ignore_case = true)]
    dataset: Dataset,
    /// The folder to download into
    #[arg(long, default_value = ".", value_name = "DIR")]
    out: PathBuf,
    /// Download the same file from this mirror
    #[arg(long, value_name = "URL")]
    url: Option<Url>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl FetchArgs {
    /// Downloads and verifies the file, and prints its path.
    pub fn run(&self) -> Result<()> {
        let archive = match self.dataset {
            Dataset::Azure2019 => AZURE_2019,
        };
        let url = self.url.clone().map_or_else(|| Url::parse(archive.url), Ok)?;
        let path = archive.fetch(&url, &self.out)?;
        eprintln!("Verified. The trace is licensed under {}.", archive.credit);
        eprintln!("Try: preheat replay {} --pick volatile:50 --score-from 7d", path.display());
        let path = path.display().to_string();
        Ok(writeln!(
            io::stdout(),
            "{}",
            if self.json { serde_json::json!({ "path": path }).to_string() } else { path }
        )?)
    }
}

impl Archive {
    /// Downloads the archive. The file appears only after it has been verified, and an existing file is never replaced.
    fn fetch(&self, url: &Url, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(self.file_name);
        if path.exists() {
            let checked = File::open(&path).map_err(Into::into).and_then(|file| self.verify(file, &mut io::sink()));
            checked.with_context(|| {
                format!("{} exists but is not the expected file; remove it to download again", path.display())
            })?;
            return Ok(path);
        }
        let unwritable = || format!("cannot write to {}", folder.display());
        std::fs::create_dir_all(folder).with_context(unwritable)?;
        let readable = std::fs::Permissions::from_mode(0o644);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder).with_context(unwritable)?;

        let mut download = || {
            let request = http::agent(url).get(url.as_str()).config();
            let request = request.timeout_recv_response(Some(Duration::from_secs(60)));
            let response = request.timeout_recv_body(Some(Duration::from_secs(3 * 3600))).build().call()?;
            ensure!(response.status().is_success(), "it answered {}", response.status());
            self.verify(
                progress_bar(self.file_name, self.bytes)?.wrap_read(response.into_body().into_reader()),
                &mut file,
            )
        };
        download().with_context(|| format!("cannot download {}", http::display_url(url)))?;
        file.as_file().sync_all().with_context(unwritable)?;
        file.persist_noclobber(&path).with_context(unwritable)?;
        Ok(path)
    }

    fn verify(&self, source: impl Read, copy: &mut impl Write) -> Result<()> {
        let (mut source, mut hasher, mut buffer) = (source.take(self.bytes + 1), Sha256::new(), vec![0; 1 << 16]);
        while let read @ 1.. = source.read(&mut buffer)? {
            hasher.update(&buffer[..read]);
            copy.write_all(&buffer[..read])?;
        }
        let found = self.bytes + 1 - source.limit();
        ensure!(found >= self.bytes, "it ends after {found} of {} bytes", self.bytes);
        ensure!(found == self.bytes, "it is longer than {} bytes", self.bytes);
        let sha256 = hex::encode(&hasher.finalize()[..]);
        ensure!(sha256 == self.sha256, "its SHA-256 is {sha256}, and should be {}", self.sha256);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use super::*;

    const ABC: Archive = Archive {
        file_name: "abc",
        bytes: 3,
        sha256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        ..AZURE_2019
    };

    /// A server that redirects once, as GitHub does, and then gives this answer.
    fn serving(status: u16, body: &'static str) -> Url {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/first", listener.local_addr().unwrap()).parse().unwrap();
        std::thread::spawn(move || {
            for (status, mut stream) in [302, status].into_iter().zip(listener.incoming().flatten()) {
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                let head = format!("HTTP/1.1 {status} X\r\nLocation: /second\r\nConnection: close\r\n");
                stream.write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
            }
        });
        url
    }

    #[test]
    fn only_the_right_file_is_kept_and_it_is_not_fetched_twice() {
        let folder = tempfile::tempdir().unwrap();
        for (status, body, cause) in
            [(200, "abd", "SHA-256"), (200, "ab", "2 of 3"), (200, "abcd", "longer"), (404, "", "404")]
        {
            let error = ABC.fetch(&serving(status, body), folder.path()).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
            assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        }
        let path = ABC.fetch(&serving(200, "abc"), folder.path()).unwrap();
        assert_eq!(ABC.fetch(&serving(500, ""), folder.path()).unwrap(), path);

        std::fs::write(&path, "mine").unwrap();
        assert!(
            ABC.fetch(&serving(200, "abc"), folder.path()).unwrap_err().to_string().contains("not the expected file")
        );
        assert_eq!(std::fs::read(&path).unwrap(), b"mine");
    }
}
